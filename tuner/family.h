#pragma once

#include "tuner/task_search.h"

namespace opsmith {

// The searches of the samples of one task with ranges. They share its time, seed each other, and
// move toward one packing of its weights, since its variants must all have the same.
class Family {
 public:
  explicit Family(Target target) : target_(std::move(target)) {}

  // In rising order. `search` must outlive this.
  void add(TaskSearch& search, const TaskSetup& setup);

  // What turns the sample's own time into its part of the task's, so that a relative gain counts by
  // the sample's weight, however long its calls are.
  double scale_of(const TaskSearch& search) const;
  // A config that another sample has shown to be worth a trial, or null. It is under way.
  PointPtr next_seed(const TaskSearch& search);
  // What the sample's next proposal should keep to, if anything.
  std::optional<Confinement> next_confinement(const TaskSearch& search);

 private:
  struct Member {
    TaskSearch* search = nullptr;
    Definition definition;
    double weight = 0;
    int proposals = 0;
    // By the schedule's text.
    std::map<std::string, size_t> packings;
  };
  // A packing, and each member's fastest trial that has it, if one does.
  struct Leader {
    size_t packing = 0;
    std::vector<Timed> trials;
  };

  size_t place_of(const TaskSearch& search) const;
  size_t packing_at(size_t place, const SearchPoint& point);
  // The one that loses least.
  std::optional<Leader> leader();

  Target target_;
  std::vector<Member> members_;
  std::map<std::string, size_t> packing_numbers_;
};

}  // namespace opsmith
