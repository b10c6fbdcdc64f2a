// torch::nn::functional, whose functions are those of Python's. declarations.py writes the two included headers.
#pragma once

namespace torch {
constexpr const char *kConstant = "constant", *kReflect = "reflect", *kReplicate = "replicate", *kCircular = "circular",
                     *kNearest = "nearest", *kLinear = "linear", *kBilinear = "bilinear", *kTrilinear = "trilinear",
                     *kNone = "none", *kMean = "mean", *kSum = "sum", *kBatchMean = "batchmean", *kSame = "same",
                     *kValid = "valid";

namespace nn::functional {
// It stands for Conv2dFuncOptions and all the like, whose names toolchain.py changes to this one.
struct FuncOptions {
  Arg positional = Arg::list(), keywords = Arg::list();
  explicit FuncOptions(const Arg& first = perfscope::absent) { positional.append(first); }
  FuncOptions& set(const char* name, const Arg& value) { return keywords.append({name, value}), *this; }
  operator Arg() const { return Arg::tagged("function_options", {positional, keywords}); }
#include "functional_options.h"
};
#include "functional_functions.h"
}  // namespace nn::functional
}  // namespace torch
