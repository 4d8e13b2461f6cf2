#include "compiler/npy/npy.h"

#include <gmock/gmock.h>

#include "compiler/base/error.h"
#include "compiler/base/file.h"
#include "compiler/base/temporary_folder.h"

namespace opsmith {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                bool fortran = false, char version = 1) {
  const std::string header = "{'descr': " + descr +
                             ", 'fortran_order': " + (fortran ? "True" : "False") +
                             ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + data;
}

std::vector<double> elements(const Tensor& tensor) {
  std::vector<double> values;
  for (int64_t i = 0; i < tensor.type().elements(); ++i) values.push_back(tensor.get(i));
  return values;
}

std::string refusal(const std::string& bytes, const std::optional<TensorType>& expected = {}) {
  try {
    parse_npy(bytes, expected);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Npy, ReadsEveryHeaderVersion) {
  for (char version : {1, 2, 3}) {
    const Tensor tensor = parse_npy(npy("'|i1'", "(3,)", "\1\2\xff", false, version));
    EXPECT_EQ(to_string(tensor.type()), "i8[3]");
    EXPECT_THAT(elements(tensor), ElementsAre(1, 2, -1));
  }
}

TEST(Npy, ReadsFortranOrder) {
  const Tensor tensor = parse_npy(npy("'|u1'", "(2, 3, 2)", "\1\7\3\11\5\13\2\10\4\12\6\14", true));
  EXPECT_THAT(elements(tensor), ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12));
}

TEST(Npy, ReadsBigEndianScalars) {
  const Tensor tensor = parse_npy(npy("'>f4'", "()", "\x3f\xc0\0\0"s));
  EXPECT_EQ(to_string(tensor.type()), "f32[]");
  EXPECT_EQ(tensor.get(0), 1.5);
}

TEST(Npy, MakesEveryTrueOne) {
  EXPECT_THAT(elements(parse_npy(npy("'|b1'", "(3L,)", "\0\1\7"s))), ElementsAre(0, 1, 1));
}

TEST(Npy, NamesWhatItHoldsAndWhatWasExpected) {
  const TensorType expected{DType::f32, {1, 2}};
  EXPECT_EQ(refusal(npy("'<f8'", "(1, 2)", std::string(16, 0)), expected),
            "it holds float64 of shape [1,2], but expected f32[1,2] (float32 of shape [1,2])");
  EXPECT_THAT(refusal(npy("'<f4'", "(2,)", std::string(8, 0)), expected),
              HasSubstr("float32 of shape [2], but expected f32[1,2]"));
}

TEST(Npy, RefusesWhatIsNoTensor) {
  EXPECT_THAT(refusal(""), HasSubstr("not a .npy file"));
  EXPECT_THAT(refusal("PK\3\4"), HasSubstr(".npz"));
  EXPECT_THAT(refusal(npy("'|O'", "(1,)", "")), HasSubstr("not a supported element type"));
  EXPECT_THAT(refusal(npy("[('a', '<f4')]", "(1,)", "")), HasSubstr("structured"));
  EXPECT_THAT(refusal(npy("'<f4'", "(-1,)", "")), HasSubstr("expected an extent"));
  EXPECT_THAT(refusal(npy("'<f4'", "(1,)", "", false, 4)), HasSubstr("version 4"));
  EXPECT_THAT(refusal(npy("'<f4'", "(1000000000000,)", "")), HasSubstr("cut short"));
  EXPECT_THAT(refusal(npy("'<f4'", "(4294967296, 4294967296, 0)", "")), HasSubstr("too large"));
}

TEST(Npy, RefusesEveryTruncation) {
  const std::string whole = npy("'<i4'", "(2,)", std::string(8, 1));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_NE(refusal(whole.substr(0, size)), "accepted") << size;
  }
}

TEST(Npy, WritesWhatNumPyWrites) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder / "größe 1.npy";
  Tensor tensor({DType::i32, {1}});
  tensor.set_int(0, 258);
  write_npy(path, tensor);
  std::string header = "{'descr': '<i4', 'fortran_order': False, 'shape': (1,), }";
  header.resize(117, ' ');
  EXPECT_EQ(read_file(path), "\x93NUMPY\1\0v\0"s + header + "\n\2\1\0\0"s);
}

TEST(Npy, RoundTripsEveryType) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder / "größe 1.npy";
  for (const char* name : {"f32", "f16", "bf16", "i8", "u8", "i32", "i64", "bool"}) {
    Tensor tensor({*parse_dtype(name), {2, 3}});
    for (int i = 0; i < 6; ++i) tensor.set(i, 1.5 * i);
    write_npy(path, tensor);
    EXPECT_EQ(elements(read_npy(path, tensor.type())), elements(tensor)) << name;
  }
  std::filesystem::remove(path);
  EXPECT_THAT([&] { read_npy(path); },
              testing::ThrowsMessage<InputError>(HasSubstr(path.string())));
}

}  // namespace
}  // namespace opsmith
