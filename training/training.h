// Everything that trains a graph.
#pragma once

#include "data/csv.h"
#include "data/npy.h"
#include "data/npz.h"
#include "evaluation/gradient_check.h"
#include "evaluation/metrics.h"
#include "fit/checkpoints.h"
#include "layers/layers.h"
#include "optimizers/lbfgs.h"
#include "optimizers/least_squares.h"
#include "report/report.h"
#include "report/tensorboard.h"
#include "trainer.h"
