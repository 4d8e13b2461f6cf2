#include <gtest/gtest.h>

#include <fstream>

#include "bench/search/recorded_space.h"
#include "compiler/base/temporary_folder.h"

namespace opsmith {
namespace {

// The estimate's constants were chosen on the other grids, so only these say how it does on a new
// shape.
TEST(Replay, TheModelNearsTheBestOfARealSpaceInAThirdOfTheTrialsThatChanceTakes) {
  for (const std::string name : {"grouped", "heads"}) {
    const RecordedSpace space(RECORDED_SPACES "/" + name + ".txt");
    ASSERT_GE(space.size(), 2000);
    const auto trials_of = [&](const char* strategy) {
      size_t trials = 0;
      for (uint64_t seed = 0; seed < 7; ++seed) {
        const std::vector<Timed> made =
            space.search(strategy, seed, space.size(), 1.03 * space.best_us());
        EXPECT_LE(made.back().time_us, 1.03 * space.best_us());
        trials += made.size();
      }
      return trials;
    };
    EXPECT_LT(3 * trials_of("xgb"), trials_of("random")) << name;
  }
}

// As bench/gpu writes one: pinned, cut short, and with a value for every knob. The times are made
// up.
TEST(Replay, SearchesAGridOfAGpu) {
  const TemporaryFolder folder;
  std::ofstream file(folder.path() / "grid.txt");
  file << "matmul(f16[512,512], f16[512,512])\ncuda:sm_90\ndirect\n"
       << "split_k,wgmma,warps_m,warps_n,warps_k,tile_m,tile_n,tile_k,stages,persistent,time_us\n";
  for (const int tile_n : {8, 16}) {
    for (const int stages : {3, 4, 5})
      file << "1,2,1,1,1,1," << tile_n << ",1," << stages << ",1," << tile_n + stages << ".5\n";
  }
  file.close();
  const RecordedSpace space(folder.path() / "grid.txt");
  EXPECT_EQ(space.size(), 6);
  for (const char* strategy : {"xgb", "random"})
    EXPECT_EQ(space.search(strategy, 1, space.size(), space.best_us()).back().time_us, 11.5);
}

}  // namespace
}  // namespace opsmith
