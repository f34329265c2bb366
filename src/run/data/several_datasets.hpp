#pragma once

#include "dtrain/run/dataset_info.hpp"

/// The steps from a list of datasets to one training set.
namespace dtrain::run {

/// Splits the text of data.train at its commas, except those that belong to a path that is there.
std::vector<fs::path> split_dataset_list(const std::string& text);
/// Does so on the first rank that has each text. Throws SharedError unless all ranks get as many datasets.
/// Collective: all ranks must call it.
std::vector<fs::path> split_dataset_list(const std::string& text, const mpi::Group& group);

/// Opens the datasets as one, whose samples are numbered through them in their order, and describes each in
/// `info.parts`. Throws SharedError if their stored numbers have different meanings. Returns whether this
/// rank is the first that reads its copy of the first dataset. Collective: all ranks must call it.
bool open_as_one(std::span<const fs::path> paths, const std::vector<std::string>& fields, DatasetInfo& info,
                 const mpi::Group& group);

/// Throws InputError unless `weights` is empty, or has a weight for each dataset.
void check_weight_count(std::span<const double> weights, const std::vector<fs::path>& datasets);

/// Gives the training set's parts their weights, and its histogram their uses. Throws InputError if an epoch
/// would be too long to hold in memory.
void apply_weights(std::span<const double> weights, DatasetInfo& train);

}  // namespace dtrain::run
