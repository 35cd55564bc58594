"""Builds the API reference, and fails if a public name has no comment.

Usage: reference.py DOXYGEN FOLDER

Doxygen reads one file for each header that users include. That file holds the headers behind it,
less what is internal, so the pages name the header to include. The patterns that find what is
internal rely on clang-format's layout.
"""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

HERE = Path(__file__).resolve().parent
HEADERS = HERE.parents[1] / "include" / "drover"

INTERNAL_FOLDERS = {"detail", "impl", "kernels", "os"}
# Users include the headers at the top and these, as docs/installing.md says.
DEEPER_ENTRIES = ["pool/async.hpp", "torch/data_parallel.hpp"]
# These only gather other headers.
COLLECTIONS = {"drover.hpp", "precompiled.hpp", "runtime.hpp"}
# The standard's requirements on ranges, iterators and generators say what these mean.
PROTOCOL_NAMES = {"begin", "end", "iterator", "value_type", "difference_type", "result_type"}

INTERNAL_CODE = re.compile(
    r"""^(?:\ *///.*\n)* (?:  # with its comment, which would pass to the next declaration
        namespace\ detail\b.*\n (?:[^{}\n]+\n)+ \}$  # too short for a closing comment
      | namespace\ (?P<scope>(?:drover::)?detail\b\S*)\ (?s:.*?)^\}\ \ //\ namespace\ (?P=scope)$
      | (?:template\ <.*>\n)? (?:struct|class)\ (?:detail|std)::[^{]*\{ (?:\}|(?s:.*?)^\});
      | \ *friend\ [^(){};]*;
      | \ *using\ (?:\w+::)*(?P<base>\w+)::(?P=base);  # inherited constructors
      | \w+\(.*\)\ ->\ .*;$  # a deduction guide
      | static_assert\((?s:.*?)\);$
      | \#(?:include|pragma)\ .*
    )""",
    re.MULTILINE | re.VERBOSE,
)
INTERNAL_BASE = re.compile(r"\s*: public detail::([\w:]+)(?:<([^{]*)>)? \{\n")


@dataclass
class Line:
    text: str
    origin: str  # "header:number"


def public_headers() -> dict[str, str]:
    """Each header's text, by its path under include/drover."""
    paths = (path.relative_to(HEADERS) for path in sorted(HEADERS.rglob("*.hpp")))
    return {
        str(path): (HEADERS / path).read_text()
        for path in paths
        if INTERNAL_FOLDERS.isdisjoint(path.parts) and str(path) not in COLLECTIONS
    }


def headers_by_entry(headers: dict[str, str]) -> dict[str, list[str]]:
    """Gives each header to the one, of those that users include, that reaches it most directly."""
    reached = [name for name in headers if "/" not in name] + DEEPER_ENTRIES
    entry_of = {name: name for name in reached}
    for name in reached:
        for included in re.findall(r"^#include <drover/(.*)>", headers[name], re.MULTILINE):
            if included in headers and included not in entry_of:
                entry_of[included] = entry_of[name]
                reached.append(included)
    if lost := headers.keys() - entry_of.keys():
        sys.exit(f"error: no header that users include reaches {', '.join(sorted(lost))}")
    entries: dict[str, list[str]] = {}
    for name, entry in entry_of.items():
        entries.setdefault(entry, []).append(name)
    return entries


def numbered(text: str, header: str, first: int = 1) -> list[Line]:
    return [Line(line, f"{header}:{n}") for n, line in enumerate(text.split("\n"), first)]


def inherited_members(base: str, arguments: str, headers: dict[str, str]) -> list[Line]:
    """The public part of an internal base, if a public header defines it for users to call."""
    definition = rf"^template <(.*)>\nclass {base} \{{(?s:.*?)^( public:(?s:.*?))^ private:"
    for header, text in headers.items():
        if found := re.search(definition, text, re.MULTILINE):
            members = found[2] + " private:"
            for parameter, argument in zip(found[1].split(","), arguments.split(","), strict=True):
                members = re.sub(rf"\b{parameter.split()[-1]}\b", argument.strip(), members)
            return numbered(members, header, text.count("\n", 0, found.start(2)) + 1)
    return []


def public_base(found: re.Match[str]) -> str:
    """An internal base gives way to the LibTorch class that it extends, or to none."""
    first = (found[2] or "").partition(",")[0]
    base = f" : public {first}" if first.startswith("torch::") else ""
    return base + " {" + "\n" * found[0].count("\n")


def public_part(header: str, headers: dict[str, str], group: str) -> list[Line]:
    """A header as Doxygen should see it. Each edit keeps the lines where they were."""
    text = INTERNAL_CODE.sub(lambda found: "\n" * found[0].count("\n"), headers[header])
    inherited = {
        text.count("\n", 0, found.end()): inherited_members(found[1], found[2] or "", headers)
        for found in INTERNAL_BASE.finditer(text)
    }
    text = INTERNAL_BASE.sub(public_base, text)
    text = text.replace("explicit(false)", "")  # which Doxygen misreads
    # Doxygen skips a template that is only declared, for users to specialise.
    text = re.sub(r"(?m)^(///.*\ntemplate <.*>\nstruct \w+);", r"\1 {};", text)

    lines = []
    for number, line in enumerate(numbered(text, header), 1):
        if line.text.startswith("}  // namespace drover"):
            lines.append(Line("/** @} */", line.origin))
        lines.append(line)
        if line.text.startswith("namespace drover"):
            lines.append(Line(f"/** @addtogroup {group}", line.origin))
            lines.append(Line("@{ */", line.origin))
        lines += inherited.get(number, [])
    return [Line(re.sub(r"\bdetail::(\w+::)*", "", line.text), line.origin) for line in lines]


def write_input(folder: Path) -> dict[str, list[Line]]:
    """Writes what Doxygen reads, and returns each file's lines by the name that Doxygen uses."""
    headers = public_headers()
    files = {}
    for entry, names in headers_by_entry(headers).items():
        group = re.sub(r"\W", "_", entry)
        opening = re.match(r"#pragma once\n\n((?://.*\n)*)", headers[entry])
        about = opening[1].replace("//", "///").replace("<", "\\<") if opening else ""
        lines = numbered(f"/// @defgroup {group} drover/{entry}\n{about}", entry)
        for name in names:
            lines += public_part(name, headers, group)
        path = folder / "drover" / entry
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line.text}\n" for line in lines))
        files[f"drover/{entry}"] = lines
    shutil.copy(HERE / "reference.md", folder)
    return files


def has_comment(item: Element) -> bool:
    parts = item.findall("briefdescription") + item.findall("detaileddescription")
    return any(text.strip() for part in parts for text in part.itertext())


def needs_comment(member: Element) -> bool:
    """False where the language, the standard library or a base class says what a member does."""
    name = member.findtext("name", "")
    after_parameters = member.findtext("argsstring", "").rpartition(")")[2]
    return not (
        (name in PROTOCOL_NAMES and member.get("kind") != "variable")
        or name.startswith("~")
        or re.search(r"=\s*(default|delete)\b|\boverride\b", after_parameters)
    )


def uncommented(xml: Path) -> Iterator[tuple[str, Element]]:
    """Each public name that lacks a comment, with the element that has its location."""
    for path in xml.glob("*.xml"):
        for scope in ElementTree.parse(path).iterfind("compounddef"):
            name = scope.findtext("compoundname", "")
            if scope.get("prot") == "private" or name.endswith("::iterator"):
                continue
            # Leaves out files and pages, and namespaces such as torch that a base class brings.
            if name.startswith("drover::") and not has_comment(scope):
                yield name, scope
            for member in scope.iterfind("sectiondef/memberdef"):
                if member.get("prot") == "private":
                    continue
                full = member.findtext("qualifiedname", member.findtext("name", ""))
                if needs_comment(member) and not has_comment(member):
                    yield full, member
                for value in member.iterfind("enumvalue"):
                    if not has_comment(value):
                        yield f"{full}::{value.findtext('name')}", member


def unparsed(files: dict[str, list[Line]], xml: Path) -> Iterator[Line]:
    """Types that Doxygen missed. It drops the rest of a file that confuses it, with no warning."""
    names = ElementTree.parse(xml / "index.xml").iterfind("compound/name")
    known = set(re.findall(r"\w+", " ".join(name.text or "" for name in names)))
    for lines in files.values():
        for line in lines:
            found = re.match(r"(?:class|struct|concept) .*?(\w+)(?: final)?(?: [:={]|$)", line.text)
            if found and found[1] not in known:
                yield line


def main(doxygen: str, folder: Path) -> int:
    for part in ("input", "html", "xml"):
        shutil.rmtree(folder / part, ignore_errors=True)
    files = write_input(folder / "input")

    def origin(file: str, line: str) -> str:
        return f"include/drover/{files[file][int(line) - 1].origin}"

    run = subprocess.run(
        [doxygen, HERE / "Doxyfile"], cwd=folder, stderr=subprocess.PIPE, text=True
    )
    warnings = re.sub(r"\S*/input/(drover/\S+):(\d+)", lambda at: origin(*at.groups()), run.stderr)
    sys.stderr.write(warnings)

    missing = set()
    for name, item in uncommented(folder / "xml"):
        (at,) = item.findall("location")
        missing.add(f"{origin(at.attrib['file'], at.attrib['line'])}: {name} has no /// comment")
    for line in unparsed(files, folder / "xml"):
        missing.add(f"include/drover/{line.origin}: Doxygen did not parse this")
    for message in sorted(missing):
        print(message, file=sys.stderr)
    return 1 if run.returncode or missing else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
