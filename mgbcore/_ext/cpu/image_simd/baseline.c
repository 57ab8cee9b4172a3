#define LEVEL_TABLE mgb_windows_baseline
#include "level.h"
