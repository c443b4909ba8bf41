#pragma once

// The whole public library.
#include "narrowcast/bench.h"
#include "narrowcast/convert.h"
#include "narrowcast/convert_language.h"
#include "narrowcast/error.h"
#include "narrowcast/explain.h"
#include "narrowcast/generator.h"
#include "narrowcast/graph_builder.h"
#include "narrowcast/idx.h"
#include "narrowcast/interruption.h"
#include "narrowcast/kernel_check.h"
#include "narrowcast/model.h"
#include "narrowcast/report.h"
#include "narrowcast/samples.h"
#include "narrowcast/session.h"
#include "narrowcast/shards.h"
#include "narrowcast/verify.h"
