// Small problems that are trained both in one process and on ranks.
#pragma once

#include <gradgraph/gradgraph.h>

#include <map>

namespace gg = gradgraph;

struct Problem {
  gg::Graph graph{};
  gg::Variable loss{};
  gg::Feeds data{};
  gg::Variables metrics{};
  /// Whether some op mixes the examples in a way that no sum over ranks gives.
  bool gathers = false;
};

/// Factories by name. Each builds a deterministic problem with the given number of examples.
const std::map<std::string, Problem (*)(std::int64_t)>& get_problems();

/// The largest difference between two graphs' parameters, relative where they are above 1.
double get_max_difference(const gg::Graph& actual, const gg::Graph& expected);
