#define LEVEL_TABLE mgb_image_baseline
#include "level.h"
