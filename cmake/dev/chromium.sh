# shellcheck shell=bash
# Finds a browser for the tests of the report's page. Source it after common.sh.
# shellcheck disable=SC2154 # deps

# Unpacks Debian's headless Chromium into a folder, with what it needs and this system lacks.
fetch_chromium() (
  local folder=$1 package
  local apt=(apt-get -o "Dir::State::Lists=$folder/apt" -o "Dir::Cache=$folder/apt"
    -o Debug::NoLocking=true -o APT::Sandbox::User=root)
  rm -rf "$folder"
  mkdir -p "$folder"/apt/{partial,archives/partial}
  quietly "${apt[@]}" update || return
  quietly "${apt[@]}" install --download-only --yes --no-install-recommends \
    chromium-headless-shell fonts-dejavu-core || return
  for package in "$folder"/apt/archives/*.deb; do dpkg -x "$package" "$folder" || return; done
  rm -rf "$folder/apt"
  cat >"$folder/launcher" <<'END'
#!/bin/sh
here=$(dirname "$0")
libraries=$here/usr/lib/x86_64-linux-gnu
export LD_LIBRARY_PATH="$libraries:$libraries/pulseaudio:$here/lib/x86_64-linux-gnu"
export XDG_DATA_HOME="$here/usr/share"
[ -d /etc/fonts ] || export FONTCONFIG_PATH="$here/etc/fonts"
exec "$here/usr/lib/chromium/chromium-headless-shell" "$@"
END
  chmod +x "$folder/launcher"
  mv "$folder/launcher" "$folder/chromium" # last, so that an interrupted fetch is made again
)

# Prints the path of the system's Chromium or Chrome, or on Debian of one in .deps. Anywhere else
# it prints nothing, and the tests that need one are skipped.
find_chromium() {
  local name folder=$deps/chromium
  for name in chromium-headless-shell google-chrome chromium; do
    if command -v "$name"; then return; fi
  done
  grep -qsx ID=debian /etc/os-release || return 0
  {
    if have flock; then flock 9; fi
    if [[ ! -x $folder/chromium ]]; then
      say "installing .deps/chromium, once"
      fetch_chromium "$folder" || die "could not install .deps/chromium"
    fi
  } 9>"$folder.lock"
  echo "$folder/chromium"
}
