#include "compiler/npy/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>

#include "compiler/base/arithmetic.h"
#include "compiler/base/error.h"
#include "compiler/base/file.h"

namespace opsmith {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// NumPy's own limit.
constexpr size_t kMaxDimensions = 64;

struct ElementType {
  std::string_view code;
  std::string_view numpy_name;
  std::optional<DType> dtype;
};

// Those without a DType are here to be named in errors.
constexpr std::array<ElementType, 13> kElementTypes = {{{"f4", "float32", DType::f32},
                                                        {"f2", "float16", DType::f16},
                                                        {"V2", "bfloat16", DType::bf16},
                                                        {"i1", "int8", DType::i8},
                                                        {"u1", "uint8", DType::u8},
                                                        {"i4", "int32", DType::i32},
                                                        {"i8", "int64", DType::i64},
                                                        {"b1", "bool", DType::boolean},
                                                        {"f8", "float64"},
                                                        {"i2", "int16"},
                                                        {"u2", "uint16"},
                                                        {"u4", "uint32"},
                                                        {"u8", "uint64"}}};

const ElementType& element_type_of(DType dtype) {
  return *std::ranges::find(kElementTypes, std::optional(dtype), &ElementType::dtype);
}

struct Header {
  ElementType element;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

// Reads a Python dictionary such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    Header header;
    std::vector<std::string_view> missing = {"descr", "fortran_order", "shape"};
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      if (std::erase(missing, key) == 0) fail("the keys descr, fortran_order and shape, once each");
      expect(":");
      if (key == "descr") parse_element_type(header);
      if (key == "fortran_order") header.fortran_order = boolean();
      if (key == "shape") header.shape = tuple();
      accept(",");
    }
    if (!missing.empty()) fail(fmt::format("the key {}", missing.front()));
    return header;
  }

 private:
  [[noreturn]] static void fail(std::string_view wanted) {
    throw InputError("the header is malformed: expected {}", wanted);
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(token);
  }

  std::string_view quoted() {
    const bool single = accept("'");
    if (!single && !accept("\"")) fail("a string");
    const size_t end = rest_.find(single ? '\'' : '"');
    if (end == std::string_view::npos) fail("a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) fail("True or False");
    return false;
  }

  Shape tuple() {
    Shape shape;
    expect("(");
    while (!accept(")")) {
      if (shape.size() == kMaxDimensions) fail(fmt::format("at most {} extents", kMaxDimensions));
      int64_t extent = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), extent);
      if (error != std::errc() || extent < 0) fail("an extent");
      rest_.remove_prefix(end - rest_.begin());
      shape.push_back(extent);
      accept("L");  // Python 2's long integers
      accept(",");
    }
    return shape;
  }

  void parse_element_type(Header& header) {
    if (accept("[")) throw InputError("it holds a structured array, and not a tensor");
    std::string_view code = quoted();
    header.big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    const auto* known = std::ranges::find(kElementTypes, code, &ElementType::code);
    header.element = known != kElementTypes.end() ? *known : ElementType{code, code};
  }

  std::string_view rest_;
};

std::string_view take(std::string_view& bytes, size_t count) {
  if (bytes.size() < count) throw InputError("it ends inside its header");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

// Leaves the elements in `bytes`.
Header take_header(std::string_view& bytes) {
  if (bytes.starts_with("PK")) throw InputError("it is a zip archive (.npz), not a .npy file");
  if (!bytes.starts_with(kMagic)) throw InputError("it is not a .npy file");
  const int version = static_cast<uint8_t>(take(bytes, kMagic.size() + 2)[kMagic.size()]);
  require(version >= 1 && version <= 3, "it has format version {}; versions 1 to 3 are known",
          version);
  const std::string_view field = take(bytes, version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  return HeaderParser(take(bytes, length)).parse();
}

TensorType checked_type(const Header& header, const std::optional<TensorType>& expected) {
  const std::string holds =
      fmt::format("it holds {} of shape {}", header.element.numpy_name, to_string(header.shape));
  if (expected && (header.element.dtype != expected->dtype || header.shape != expected->shape)) {
    throw InputError("{}, but expected {} ({} of shape {})", holds, to_string(*expected),
                     element_type_of(expected->dtype).numpy_name, to_string(expected->shape));
  }
  if (!header.element.dtype) throw InputError(holds + ", which is not a supported element type");
  return {*header.element.dtype, header.shape};
}

void check_length(const TensorType& type, size_t available) {
  int64_t needed = byte_size(type.dtype);
  for (int64_t extent : type.shape) {
    if (__builtin_mul_overflow(needed, std::max<int64_t>(extent, 1), &needed)) {
      throw InputError("its shape {} is too large", to_string(type.shape));
    }
  }
  if (type.bytes() > available) {
    throw InputError("it is cut short: {} needs {} bytes of data, and there are {}",
                     to_string(type), type.bytes(), available);
  }
}

// In Fortran order the first index changes fastest.
void copy_from_fortran_order(std::string_view elements, Tensor& tensor) {
  const Shape& shape = tensor.type().shape;
  const Shape strides = strides_of(shape);
  const int size = byte_size(tensor.type().dtype);
  for (int64_t from = 0, count = tensor.type().elements(); from < count; ++from) {
    int64_t to = 0;
    for (int64_t dim = 0, rest = from; rest != 0; rest /= shape[dim++]) {
      to += rest % shape[dim] * strides[dim];
    }
    std::memcpy(tensor.data() + to * size, elements.data() + from * size, size);
  }
}

Tensor take_elements(const Header& header, const TensorType& type, std::string_view bytes) {
  check_length(type, bytes.size());
  Tensor tensor(type);
  if (header.fortran_order) {
    copy_from_fortran_order(bytes, tensor);
  } else {
    std::memcpy(tensor.data(), bytes.data(), type.bytes());
  }
  std::byte* const end = tensor.data() + type.bytes();
  if (header.big_endian) {
    const int size = byte_size(type.dtype);
    for (std::byte* at = tensor.data(); at != end; at += size) std::reverse(at, at + size);
  }
  // NumPy takes any nonzero byte as true; kernels need exactly 1.
  if (type.dtype == DType::boolean) {
    std::replace_if(
        tensor.data(), end, [](std::byte value) { return value != std::byte{0}; }, std::byte{1});
  }
  return tensor;
}

Tensor take_4_bit_elements(const Header& header, const TensorType& type, std::string_view bytes) {
  const std::string_view code = header.element.code;
  Shape halved = type.shape;
  if (!halved.empty() && halved.back() % 2 == 0) halved.back() /= 2;
  const bool unpacked =
      header.shape == type.shape && (code == "i1" || code == "u1" || code == "V1");
  const bool packed =
      code == "u1" && (header.shape == halved || header.shape == Shape{type.bytes()});
  require(
      unpacked || packed,
      "it holds {} of shape {}, but expected {} (int8 or uint8 of that shape, or uint8 of shape "
      "[{}] with two to a byte)",
      header.element.numpy_name, to_string(header.shape), to_string(type), type.bytes());
  const Tensor given =
      take_elements(header, {header.element.dtype.value_or(DType::u8), header.shape}, bytes);
  Tensor tensor(type);
  if (!unpacked) std::memcpy(tensor.data(), given.data(), type.bytes());
  for (int64_t at = 0, count = unpacked ? type.elements() : Size(); at < count; ++at) {
    const int64_t value = given.get_int(at);
    if (code != "V1" && wrap_to(type.dtype, value) != value)
      throw InputError("it holds {}, which is not a value of {}", value, name_of(type.dtype));
    tensor.set_int(at, value);
  }
  return tensor;
}

}  // namespace

Tensor parse_npy(std::string_view bytes, const std::optional<TensorType>& expected) {
  const Header header = take_header(bytes);
  if (expected && is_4_bit(expected->dtype)) return take_4_bit_elements(header, *expected, bytes);
  return take_elements(header, checked_type(header, expected), bytes);
}

Tensor read_npy(const std::filesystem::path& path, const std::optional<TensorType>& expected) {
  const std::string bytes = read_file(path);
  try {
    return parse_npy(bytes, expected);
  } catch (const InputError& error) {
    throw InputError("{}: {}", path.string(), error.what());
  }
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const TensorType& type = tensor.type();
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  byte_size(type.dtype) == 1 ? '|' : '<', element_type_of(type.dtype).code,
                  fmt::join(type.shape, ", "), type.shape.size() == 1 ? "," : "");
  // Spaces and a newline bring the data to a multiple of 64 bytes.
  const auto preamble = static_cast<int64_t>(kMagic.size() + 4);
  header.resize(round_up(preamble + std::ssize(header) + 1, 64) - preamble, ' ');
  header.back() = '\n';

  std::ofstream file(path, std::ios::binary);
  if (!file) throw InputError("cannot create {}: {}", path.string(), std::strerror(errno));
  file << kMagic << '\1' << '\0' << static_cast<char>(header.size())
       << static_cast<char>(header.size() >> 8) << header;
  file.write(reinterpret_cast<const char*>(tensor.data()), type.bytes());
  file.close();
  if (!file) {
    throw std::runtime_error(
        fmt::format("cannot write {}: {}", path.string(), std::strerror(errno)));
  }
}

}  // namespace opsmith
