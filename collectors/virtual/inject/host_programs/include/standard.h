// The one header that host code is compiled against. It is precompiled.
#pragma once

// PyTorch's headers bring all these with them, and extensions rely on that.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdio>
#include <cstring>
#include <functional>
#include <iostream>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tuple>
#include <typeinfo>
#include <unordered_map>
#include <vector>

// Each of these needs the ones before it.
#include "cuda_types.h"
#include "torch_types.h"
#include "torch_values.h"
#include "messages.h"
#include "tensor.h"
#include "torch_macros.h"
#include "cuda_calls.h"
#include "blas.h"
#include "cub_calls.h"
#include "functional.h"
#include "bindings.h"
