// Writes the tests' sample models into FOLDER/onnx, and their inputs into FOLDER/npy.
#include <fstream>

#include "compiler/npy/npy.h"
#include "tests/onnx/test_model.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::filesystem::path folder = argv[1];
  for (const opsmith::Sample& sample : opsmith::samples()) {
    std::ofstream(folder / "onnx" / sample.name) << sample.model.serialised();
    opsmith::write_npy(folder / "npy" / sample.name, sample.model.inputs.front().data());
  }
}
