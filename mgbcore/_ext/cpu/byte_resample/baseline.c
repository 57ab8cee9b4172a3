#define LEVEL_ROUTINE mgb_bytes_baseline
#include "level.h"
