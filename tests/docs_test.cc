// Checks the manual against the code and against itself. snippets/ compiles its C++.
#include <map>
#include <regex>
#include <set>
#include <sstream>

#include "support.h"

namespace {

namespace fs = std::filesystem;

std::vector<fs::path> list_pages() {
  std::vector<fs::path> paths;
  for (const char* directory : {SOURCE_DIRECTORY, SOURCE_DIRECTORY "/docs"}) {
    for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
      if (entry.path().extension() == ".md") paths.push_back(entry.path());
    }
  }
  return paths;
}

/// A Markdown file, with its fenced blocks separated from its prose.
struct Page {
  struct Block {
    std::string language;
    std::string text{};
  };

  explicit Page(const fs::path& path) {
    std::istringstream lines(read_file(path));
    bool is_in_block = false;
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("```")) {
        is_in_block = !is_in_block;
        if (is_in_block) blocks.push_back({line.substr(3)});
      } else if (is_in_block) {
        blocks.back().text += line + '\n';
      } else {
        prose.push_back(line);
      }
    }
  }

  /// Whether a heading has this anchor, by GitHub's rules.
  bool has_anchor(const std::string& anchor) const {
    static const std::regex punctuation(R"(^#+ |[^\w -])");
    return std::ranges::any_of(prose, [&](const std::string& line) {
      if (!line.starts_with('#')) return false;
      std::string slug = std::regex_replace(line, punctuation, "");
      for (char& letter : slug) letter = letter == ' ' ? '-' : std::tolower(letter, std::locale());
      return slug == anchor;
    });
  }

  std::vector<std::string> prose;
  std::vector<Block> blocks;
};

TEST_CASE("the manual's links resolve, and the README leads to every page") {
  const std::regex link(R"(\]\(([^):#]*)#?([^):]*)\))");
  std::set<fs::path> from_readme{SOURCE_DIRECTORY "/README.md"};
  for (const fs::path& path : list_pages()) {
    for (const std::string& line : Page(path).prose) {
      for (std::sregex_iterator each(line.begin(), line.end(), link), end; each != end; ++each) {
        const fs::path target = each->length(1) == 0 ? path : path.parent_path() / each->str(1);
        INFO(path << " has " << each->str());
        CHECK(fs::exists(target));
        if (each->length(2) > 0) CHECK(Page(target).has_anchor(each->str(2)));
        if (path.filename() == "README.md") from_readme.insert(target);
      }
    }
  }
  for (const fs::path& path : list_pages()) {
    INFO(path);
    CHECK(from_readme.contains(path));
  }
}

TEST_CASE("the manual's text files load") {
  int count = 0;
  for (const fs::path& path : list_pages()) {
    for (const auto& [language, text] : Page(path).blocks) {
      if (language != "textproto") continue;
      INFO(path);
      std::istringstream stream(text);
      CHECK(!gg::load(stream, gg::FileFormat::text).variables().empty());
      ++count;
    }
  }
  CHECK(count > 0);
}

std::string to_text(gg::Count count) {
  if (count.least == count.most) return std::to_string(count.least);
  return std::to_string(count.least) + (count.most == gg::DifferentialFunction::any_number
                                            ? "+"
                                            : "-" + std::to_string(count.most));
}

TEST_CASE("the op reference is current") {
  const fs::path path = SOURCE_DIRECTORY "/docs/ops.md";
  const std::string page = read_file(path);
  std::string text =
      page.substr(0, page.find("| Name |")) +
      "| Name | Also | Type | Inputs | Results | Arguments |\n|---|---|---|---|---|---|\n";
  for (const gg::OpDescriptor& op : gg::op_descriptors()) {
    if (op.name.starts_with("test_")) continue;
    std::string aliases;
    for (const std::string& alias : op.aliases)
      aliases += (aliases.empty() ? "`" : ", `") + alias + "`";
    text += "| `" + op.name + (gg::op_registry().find(op.name) != nullptr ? "` \\* | " : "` | ") +
            aliases + " | " + to_string(op.type) + " | " + to_text(op.inputs) + " | " +
            to_text(op.outputs) + " | " + op.arguments + " |\n";
  }
  if (std::getenv("GRADGRAPH_UPDATE_DOCS") != nullptr) write_file(path, text);
  CHECK((read_file(path) == text));
}

TEST_CASE("the SameDiff table has 313 names, each with a public function") {
  std::string headers;
  for (const char* directory : {"/ops", "/autodiff"}) {
    for (const auto& entry : fs::directory_iterator(SOURCE_DIRECTORY + std::string(directory))) {
      const std::string text = entry.path().extension() == ".h" ? read_file(entry.path()) : "";
      if (text.find("Not installed") == std::string::npos) headers += text;
    }
  }
  std::istringstream page(read_file(SOURCE_DIRECTORY "/docs/samediff.md"));
  const std::regex row(R"(\| [a-z]+\.\w+ \| `(\w+)`.*\|)");
  int count = 0;
  std::smatch match;
  for (std::string line; std::getline(page, line);) {
    if (!std::regex_match(line, match, row)) continue;
    INFO(line);
    CHECK(headers.find(" " + match.str(1) + "(") != std::string::npos);
    ++count;
  }
  CHECK(count == 313);
}

}  // namespace
