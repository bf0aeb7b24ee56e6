// The device that the back end's tests run on.
#pragma once

#include "tests/support.h"

/// GPU 0 if there is one, and otherwise an emulated GPU with as many multiprocessors as an H100.
gg::Device get_test_device();

/// Checks the fetches on the test device against the CPU, each on a copy of the graph.
void check_against_cpu(const Variables& fetches, const gg::Feeds& feeds, Tolerance tolerance,
                       gg::ExecutorOptions options = {});
