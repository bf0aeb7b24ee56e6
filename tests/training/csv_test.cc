// Reading and writing CSV, as spreadsheets and other tools save it.
#include <cstring>

#include "../support.h"

using gg::ErrorCode;

namespace {

Tensor load_text(const std::string& text, const gg::CsvOptions& options = {}) {
  const TemporaryDirectory directory;
  write_file(directory / "a.csv", text);
  return gg::load_csv(directory / "a.csv", options);
}

void check_table(const std::string& text, const Numbers& expected, std::int64_t column_count,
                 gg::CsvOptions options = {}) {
  INFO(text.substr(0, 200));
  options.dtype = DType::f64;
  check_close(load_text(text, options),
              f64(expected, {{std::ssize(expected) / column_count, column_count}}),
              {.relative = 0});
}

void check_refused(const std::string& text, ErrorCode code, const std::vector<std::string>& phrases,
                   const gg::CsvOptions& options = {}) {
  INFO(text.substr(0, 200));
  check_error(code, phrases, [&] { load_text(text, options); });
}

std::string encode_utf16(std::u16string_view text, bool is_big_endian) {
  std::string bytes;
  for (const char16_t unit : u"\ufeff" + std::u16string(text)) {
    bytes += static_cast<char>(is_big_endian ? unit >> 8 : unit & 0xff);
    bytes += static_cast<char>(is_big_endian ? unit & 0xff : unit >> 8);
  }
  return bytes;
}

}  // namespace

TEST_CASE("a CSV file as a spreadsheet saves it reads as the clean file does") {
  const Numbers expected{1.5, -2, 1.234, 4e3};
  for (const std::string& text :
       std::vector<std::string>{"a,b\n1.5,-2\n1.234,4e3\n",
                                "a,b\n1.5,-2\n1.234,4e3",
                                "\ufeffa,b\r\n1.5,-2\r\n1.234,4E+03\r\n",
                                "a,b\r1.5,-2\r1.234,4000\r",
                                "a,b\r\r\n1.5,-2\r\r\n1.234,4000\r\r\n",
                                "\"a\",\"b\"\n\"1.5\",\"-2\"\n\"1.234\",\"4000\"\n",
                                "a\tb\n1.5\t-2\n1.234\t4000\n",
                                "a|b\n1.5|-2\n1.234|4000\n",
                                "a;b\n1.5;-2\n1.234;4000\n",
                                "a;b\n1,5;-2\n1,234;4,0E+03\n",
                                "a\tb\n1,5\t-2\n1,234\t4000\n",
                                "a,b\n\"1,5\",-2\n\"1,234\",4000\n",
                                "sep=;\r\na;b\r\n1,5;-2\r\n1,234;4000\r\n",
                                " a , b \n 1.5 , -2 \n \" 1.234\" ,\t+4000\xc2\xa0\n",
                                "\n,\na,b\n\n1.5,-2\n,\n \n\"\",\"\"\n1.234,4000\n\n\n",
                                "a,b,,\n1.5,-2,,\n1.234,4000,,\n",
                                ",a,b\n,1.5,-2\n,1.234,4000\n",
                                "Results\na,b\n1.5,-2\n1.234,4000\n",
                                "Results,\n,\na,b\n1.5,-2\n1.234,4000\n",
                                "Results, by region\n\na,b\n1.5,-2\n1.234,4000\n",
                                "Results, by region, in 2024\n2024\na;b\n1,5;-2\n1,234;4000\n",
                                "Results;;\nYear;2024;\n;;\n;a;b\n;1,5;-2\n;1,234;4000\n",
                                "# a,b\n1.5,-2\n1.234,4000\n",
                                encode_utf16(u"a\tb\r\n1.5\t-2\r\n1.234\t4000\r\n", false),
                                encode_utf16(u"a\tb\r\n1,5\t-2\r\n1,234\t4000\r\n", true)}) {
    check_table(text, expected, 2, {.columns = {"a", "b"}});
    if (!text.starts_with("Results;;")) check_table(text, expected, 2);
  }
  for (const char* text : {"1.5,-2\n1.234,4000\n", "1,5;-2\n1,234;4000\n",
                           "\ufeff1.5,-2\n1.234,4000\n", "Results,\n1.5,-2\n1.234,4000\n",
                           "# Results, by region, today\n# and more\n\n1.5,-2\n1.234,4000\n"})
    check_table(text, expected, 2);
  check_table("1,2\n3,4\n", {1, 2, 3, 4}, 2);
  check_table("0,1,2\n3,4,5\n", {0, 1, 2, 3, 4, 5}, 3);
  check_table("1,5;2,5\n3,5;4,5\n", {1.5, 2.5, 3.5, 4.5}, 2);
  check_table("7\n", {7}, 1);
  check_table("a;b\n1;\u22122,5\n", {1, -2.5}, 2);
  check_table("Results\n\"\"\nx\n1\n", {1}, 1);
  check_table("Results\n\nx\n1\n\n2\n", {1, 2}, 1);
  check_table("Results\nx\n1,5\n2\n", {1.5, 2}, 1, {.columns = {"x"}});
  check_table("t;v\n0,5;1,234\n", {1.234}, 1, {.columns = {"v"}});
  check_table("1 2\n3 4\n", {1, 2, 3, 4}, 2, {.format = {.delimiter = ' '}});
  check_table("a,b\nm,kg\n1,2\n", {1, 2}, 2, {.format = {.skip_rows = 2}});
}

TEST_CASE("CSV columns are chosen by name, position and range") {
  const std::string text =
      "id,\"size, m\",note,Größe,\"say \"\"hi\"\"\"\n"
      "a,1,\"two\nlines; \"\"quoted\"\", too\",2,3\n"
      "b,4,5\" disk,5,6\n"
      "c,7,,8,9\n";
  check_table(text, {2, 1, 5, 4, 8, 7}, 2, {.columns = {"Größe", "size, m"}});
  check_table(text, {2, 3, 2, 5, 6, 5, 8, 9, 8}, 3, {.columns = {"Größe..say \"hi\"", "#4"}});
  check_table("A,b,B\n1,2,3\n", {1, 3}, 2, {.columns = {"a", "B"}});
  check_table(",a\n0,7\n1,8\n", {7, 8}, 1, {.columns = {"a"}});
  check_table("id,2019,2020\n1,5,6\n", {1, 6}, 2, {.columns = {"id", "2020"}});
  check_table("2019,2020\n5,6\n", {6}, 1, {.columns = {"2020"}, .format = {.has_header = true}});
  check_table("a,1,2\nb,3,4\n", {1, 2, 3, 4}, 2, {.columns = {"#2..#3"}});
  check_table(encode_utf16(u"a\t\U0001F600\n1\t2\n", false), {2}, 1, {.columns = {"\U0001F600"}});
  check_refused(text, ErrorCode::not_found, {"no column 'size'", "'id', 'size, m'"},
                {.columns = {"size"}});
  check_refused(text, ErrorCode::not_found, {"#1 to #5", "#6"}, {.columns = {"#6"}});
  check_refused(text, ErrorCode::invalid_argument, {"back to"}, {.columns = {"#3..#2"}});
  check_refused("5,6\n1,3\n7,8\n", ErrorCode::not_found, {"No header"}, {.columns = {"1..3"}});
  check_refused("a,a\n1,2\n", ErrorCode::invalid_argument, {"both named 'a'"}, {.columns = {"a"}});
  check_table("Gr\366\337e;Preis \200\r\n1;2\r\n", {2, 1}, 2, {.columns = {"Preis €", "Größe"}});
}

TEST_CASE("a bad CSV cell is an error with its row and column") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a,b\n1,2\n3,\n", "row 3, column 2 ('b'): the cell is empty"},
      {"Title\n\na,b\n1,2\n\nabc,4\n", "row 6, column 1 ('a'): 'abc' is not a number"},
      {"a,b\nNA,NA\n1,2\n", "row 2, column 1"},
      {"a,b\nabc,def\n1,2\n", "row 2, column 1"},
      {"a,b\n1,2\na,b\n3,4\n", "row 3, column 1"},
      {"a,b\n1,12%\n", "row 2, column 2"},
      {"a,b\n1,2 3\n", "row 2, column 2"},
      {"a,b\n1,0x10\n", "row 2, column 2"},
      {"a,b\n1,1.2.3\n", "row 2, column 2"},
      {"a,b\n1,\"2\n5\"\n", "row 2, column 2"},
      {"1,,3\n4,5,6\n", "row 1, column 2"},
      {"1,,\n4,5,6\n7,8,9\n", "row 1, column 2"},
      {"abc,2\n3,4\n", "row 1, column 1"},
      {"\"\"\n1\n2\n", "row 1, column 1"},
      {"NA\n1\n2\n", "row 1, column 1"},
      {"12 kg\n1\n2\n", "row 1, column 1"},
      {"x\nabc\n1\n", "row 2, column 1"},
      {"x\n1\n\"\"\n2\n", "row 3, column 1"},
      {"a,b\n1,2\n3\n4,5\n", "row 3, column 2 ('b'): the row ends after 1 of 2 cells"},
      {"1,2\n3\n4,5\n", "row 2, column 2"},
      {"a,b\n1,5,2,5\n", "row 2, column 3"},
      {"a,b\n1,2\n3,4,5\n6,7\n", "row 3, column 3"},
      {"a,b\n1,\"2\n3,4\n", "row 2, column 2"},
      {"a,b\n1,\"2\"\"\"\n", "row 2, column 2"},
      {"a,b\n1,\"2\"3\n", "row 2, column 2"},
      {std::string("a,b\n1,2\n3,\0 4\n", 14), "row 3 has a NUL"},
      {encode_utf16(u"a\n1\n", false) + "x", "invalid UTF-16"},
      {"a,b\n", "no rows after the header"},
      {"\n,\n", "no rows"},
      {"", "no rows"}};
  for (const auto& [text, phrase] : cases)
    check_refused(text, ErrorCode::damaged_file, {"a.csv", phrase});
  check_refused("ann,,\nbob,1,2\n", ErrorCode::damaged_file, {"row 1, column 2"},
                {.columns = {"#2"}});
  check_refused("a,b,note\n1,5,2,\n3,4,\n6,7,\n", ErrorCode::damaged_file, {"row 2, column 4"},
                {.columns = {"a", "b"}});
}

TEST_CASE("an ambiguous CSV file is an error that names the option which decides it") {
  const auto check_ambiguous = [](const std::string& text, const std::string& location,
                                  const std::string& option) {
    check_refused(text, ErrorCode::invalid_argument, {location, option});
  };
  for (const char* text : {"a;b\n1;1,234\n", "a\tb\n1\t1,234\n", "a,b\n1,\"1,234\"\n"}) {
    check_ambiguous(text, "row 2, column 2", "decimal_separator");
    check_table(text, {1, 1234}, 2, {.format = {.decimal_separator = '.'}});
    check_table(text, {1, 1.234}, 2, {.format = {.decimal_separator = ','}});
  }
  check_ambiguous("a;b\n1;1.234\n", "row 2, column 2", "decimal_separator");
  check_ambiguous("a;b\n1;1.234\n2;0,5\n", "row 3, column 2", "decimal_separator");
  check_ambiguous("a,b\n1.5,\"1,234\"\n", "row 2, column 2", "decimal_separator");
  check_ambiguous("a;b\n1;1.234,5\n", "row 2, column 2", "decimal_separator");
  check_table("a;b\n-1.000.000;1.234,5\n", {-1e6, 1234.5}, 2,
              {.format = {.decimal_separator = ','}});
  check_refused("a;b\n1;1,5\n", ErrorCode::damaged_file, {"row 2, column 2"},
                {.format = {.decimal_separator = '.'}});
  check_refused("a;b\n1;1.000\n", ErrorCode::invalid_argument, {"ambiguous"},
                {.dtype = DType::i64});
  check_ambiguous("1,234\n5,678\n", "row 1, column 1", "delimiter");
  check_ambiguous("x\n1,5\n2,5\n", "row 2, column 1", "delimiter");
  check_table("1,234\n5,678\n", {1, 234, 5, 678}, 2, {.format = {.delimiter = ','}});
  check_table("1,5\n2,5\n", {1.5, 2.5}, 1, {.format = {.decimal_separator = ','}});
  const std::string numbered = "0,1\n0.5,1.5\n2.0,3.0\n4.0,5.0\n";
  check_ambiguous(numbered, "row 1", "has_header");
  check_table(numbered, {0.5, 1.5, 2, 3, 4, 5}, 2, {.format = {.has_header = true}});
  const std::string totals = "name,a\nsum,1\nb,2\nTotal,3\n\n";
  check_refused(totals, ErrorCode::invalid_argument, {"row 4", "has_totals_row"},
                {.columns = {"a"}});
  check_table(totals, {1, 2}, 1, {.columns = {"a"}, .format = {.has_totals_row = true}});
  check_table(totals, {1, 2, 3}, 1, {.columns = {"a"}, .format = {.has_totals_row = false}});
  check_refused("1\n", ErrorCode::invalid_argument, {"delimiter"}, {.format = {.delimiter = '1'}});
}

TEST_CASE("CSV integers are exact, or else an error") {
  CHECK(load_text("9007199254740993\n-9223372036854775808\n+7\n9007199254740993.00\n1e3\n",
                  {.dtype = DType::i64})
            .to_vector<std::int64_t>() == gg::Integers{9007199254740993,
                                                       std::numeric_limits<std::int64_t>::min(), 7,
                                                       9007199254740993, 1000});
  CHECK(load_text("18446744073709551615", {.dtype = DType::u64}).item<std::uint64_t>() ==
        ~std::uint64_t{0});
  check_close(load_text("TRUE,false,1,0", {.dtype = DType::boolean}), f64({1, 0, 1, 0}, {{1, 4}}));
  for (const auto& [text, dtype] :
       std::vector<std::pair<std::string, DType>>{{"9223372036854775808", DType::i64},
                                                  {"30000000000000000000", DType::u64},
                                                  {"9.007199254740993e15", DType::i64},
                                                  {"1.5", DType::i32},
                                                  {"256", DType::u8},
                                                  {"-1", DType::u8},
                                                  {"nan", DType::i64},
                                                  {"2", DType::boolean},
                                                  {"1e39", DType::f32},
                                                  {"1e999", DType::f64},
                                                  {"70000", DType::f16}})
    check_refused("x\n" + text, ErrorCode::dtype_mismatch, {"row 2, column 1", text},
                  {.dtype = dtype});
  check_refused("16777217", ErrorCode::dtype_mismatch, {"would round", "dtype"});
  CHECK(load_text("16777217", {.dtype = DType::f32}).item<double>() == 16777216);
  check_close(load_text("16777218,1e10,1e-60"), f32({16777218, 1e10, 0}, {{1, 3}}),
              {.relative = 0});
}

TEST_CASE("CSV rows and characters may span the reader's chunks") {
  constexpr int row_count = 30000;
  std::string text = "i;note;half\r\n";
  std::u16string wide_text = u"i\tnote\thalf\r\n";
  Numbers expected;
  for (int i = 0; i < row_count; ++i) {
    const std::string number = std::to_string(i);
    const std::u16string wide_number(number.begin(), number.end());
    text.append(number).append(";\"a\"\"\r\n\";").append(number).append(",5\r\n");
    wide_text.append(wide_number)
        .append(u"\t\U0001F600\U0001F600\t")
        .append(wide_number)
        .append(u",5\r\n");
    expected.insert(expected.end(), {1.0 * i, i + 0.5});
  }
  const gg::CsvOptions options{.columns = {"i", "half"}};
  check_table(text, expected, 2, options);
  check_table(encode_utf16(wide_text, false), expected, 2, options);
  check_refused(text + "1;;x", ErrorCode::damaged_file, {"row 30002, column 3"}, options);
  check_table("a,b\n1," + std::string(1 << 20, 'x') + "\n", {1}, 1, {.columns = {"a"}});
  check_refused("a,b\n1,\"" + std::string(65 << 20, '\n'), ErrorCode::damaged_file,
                {"row 2", "unclosed quote"});
}

TEST_CASE("a CSV data set has the types of its placeholders") {
  const TemporaryDirectory directory;
  write_file(directory / "a.tsv", "y\ta\tb\tc\td\tname\n1\t1\t2\t3\t4\tann\n0\t5\t6\t7\t8\tbob\n");
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 2, "width"});
  const Variable y = graph.placeholder("y", DType::i64, {"batch"});
  const gg::Feeds batch = gg::load_csv_dataset(directory / "a.tsv", {{x, {"a..d"}}, {y}}).first(2);
  check_close(batch[0].value, f32({1, 2, 3, 4, 5, 6, 7, 8}, {{2, 2, 2}}));
  CHECK(batch[1].value.type() == gg::TensorType{DType::i64, {2}});
  check_close(batch[1].value, i64({1, 0}));
  check_error(ErrorCode::shape_mismatch, {"'y'", "rows of 2 columns"},
              [&] { gg::load_csv_dataset(directory / "a.tsv", {{y, {"a", "b"}}}); });
}

TEST_CASE("a saved CSV file reads back with the same bits") {
  const TemporaryDirectory directory;
  std::vector<std::uint64_t> bits{0, 1};
  while (bits.size() < 600) bits.push_back(bits.back() * 6364136223846793005 + 1442695040888963407);
  for (const gg::DTypeTraits& traits : gg::dtype_traits) {
    INFO(traits.name);
    Tensor tensor = Tensor::uninitialized({200, 3}, traits.dtype);
    std::memcpy(tensor.mutable_data(), bits.data(), tensor.byte_count());
    if (traits.dtype == DType::boolean) tensor = Tensor::from(bits, {200, 3}).cast(DType::boolean);
    for (const char* name : {"a.csv", "a.TSV"}) {
      gg::save_csv(tensor, directory / name);
      const Tensor loaded = gg::load_csv(directory / name, {.dtype = traits.dtype});
      check_close(loaded, tensor, {.relative = 0});
      CHECK(loaded.to_vector<std::uint64_t>() == tensor.to_vector<std::uint64_t>());
    }
  }
  gg::save_csv(f32({0.1, -0.0, inf, -not_a_number, 123456792, 1e-45}, {{2, 1, 3}}),
               directory / "a.TSV");
  CHECK(read_file(directory / "a.TSV") == "0.1\t-0.0\tinf\nnan\t123456792.0\t1e-45\n");
  check_error(ErrorCode::invalid_argument, {"2 columns but 1"},
              [&] { gg::save_csv(Tensor::ones({1, 2}), directory / "a.TSV", {"a"}); });
  CHECK(std::signbit(gg::load_csv(directory / "a.TSV").to_vector<float>()[1]));
}

TEST_CASE("names in a saved CSV file stay text in a spreadsheet") {
  const TemporaryDirectory directory;
  const std::vector<std::string> names{"=1+1", "+a", "-a", "@a",  "\t=a",  "007",
                                       "TRUE", "'a", "NA", "a,b", "a\"\n", "é"};
  const Tensor row = f32({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {{1, 12}});
  gg::save_csv(row, directory / "a.csv", names);
  CHECK(read_file(directory / "a.csv")
            .starts_with("\xef\xbb\xbf'=1+1,'+a,'-a,'@a,\"'\t=a\",'007,'TRUE,''a,'NA,\"a,b\","
                         "\"a\"\"\n\",é\n"));
  check_close(gg::load_csv(directory / "a.csv"), row);
  check_close(gg::load_csv(directory / "a.csv", {.columns = names}), row);
}
