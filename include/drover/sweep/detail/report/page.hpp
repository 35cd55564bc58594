#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <drover/pool/options.hpp>
#include <drover/sweep/detail/report/page/charts_script.hpp>
#include <drover/sweep/detail/report/page/drawing_script.hpp>
#include <drover/sweep/detail/report/page/importance_script.hpp>
#include <drover/sweep/detail/report/page/main_script.hpp>
#include <drover/sweep/detail/report/page/markup.hpp>
#include <drover/sweep/detail/report/page/model_script.hpp>
#include <drover/sweep/detail/report/page/parallel_script.hpp>
#include <drover/sweep/detail/report/page/review_script.hpp>
#include <drover/sweep/detail/report/page/style.hpp>
#include <drover/sweep/detail/report/page/table_script.hpp>
#include <drover/sweep/detail/report/page/time_script.hpp>
#include <drover/sweep/detail/report/page_data.hpp>
#include <drover/sweep/detail/report/summary.hpp>
#include <drover/sweep/detail/report/table.hpp>

// report.html: one file that fetches nothing. It is the sweep as JSON, and a script that draws it.
namespace drover::detail::trials {

/// JSON in which nothing can end the element that holds it.
inline std::string embedded_json(const json& data) {
  std::string text;
  for (const char c : json_text(data)) {
    if (c == '<') {
      text += "\\u003c";
    } else {
      text += c;
    }
  }
  return text;
}

/// With `renewal`, the sweep is running, and a newer page is expected in about that time.
inline std::string report_html(const history& known, const results_table& table,
                               const std::filesystem::path& dir, const value_names& config_names,
                               std::optional<seconds> renewal) {
  const sweep_activity activity = renewal ? sweep_activity::running : sweep_activity::ended;
  json data = page_data(known, table, dir);
  add_field(data, "title", as_utf8((dir / "").lexically_normal().parent_path().filename()));
  add_field(data, "summary", as_utf8(summarise(known, "", config_names, activity)));
  add_field(data, "written", wall_time());
  add_field(data, "renewal", renewal ? json(renewal->count()) : json());
  return concat(page_head, "<style>", page_style, "</style>", page_body,
                R"(<script type="application/json" id="data">)", embedded_json(data),
                "</script>\n<script>\n'use strict';", model_script, drawing_script, table_script,
                parallel_script, charts_script, time_script, importance_script, review_script,
                main_script, "</script>\n</html>\n");
}

}  // namespace drover::detail::trials
