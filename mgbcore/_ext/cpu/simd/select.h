/* The loops that choose between items without reading them as numbers. */

ROUTINE void spread(char **operands, const intptr_t *count, const intptr_t *steps, void *data) {
    (void)data;
    if (steps[0]) memcpy(operands[1], operands[0], *count * steps[1]);
    else fill_run(operands[1], operands[0], *count * steps[1], steps[1]);
}

/* Complex items are aligned only to their parts, and any item may be the bits of a float. */
typedef uint8_t __attribute__((may_alias)) bits1;
typedef uint16_t __attribute__((may_alias)) bits2;
typedef uint32_t __attribute__((may_alias)) bits4;
typedef uint64_t __attribute__((may_alias, aligned(4))) bits8;
typedef struct __attribute__((may_alias)) { uint64_t low, high; } bits16;

/* Both choices are loaded before one is taken, or the loop would not vectorise. */
#define SELECT_LOOP(bits, condition_step, true_step, false_step)                    \
    for (intptr_t i = 0; i < n; i++) {                                              \
        const bits a = if_true[i * (true_step)], b = if_false[i * (false_step)];    \
        result[i] = condition[i * (condition_step)] ? a : b;                        \
    }

#define DEFINE_SELECT(size)                                                                  \
    ROUTINE void select##size(char **operands, const intptr_t *count, const intptr_t *steps, \
                              void *data) {                                                  \
        const char *condition = operands[0];                                                 \
        const bits##size *if_true = (const bits##size *)operands[1];                         \
        const bits##size *if_false = (const bits##size *)operands[2];                        \
        bits##size *result = (bits##size *)operands[3];                                      \
        const intptr_t n = *count;                                                           \
        (void)data;                                                                          \
        if (!steps[0]) SELECT_LOOP(bits##size, 0, steps[1] != 0, steps[2] != 0)              \
        else if (steps[1] && steps[2]) SELECT_LOOP(bits##size, 1, 1, 1)                      \
        else if (steps[1]) SELECT_LOOP(bits##size, 1, 1, 0)                                  \
        else if (steps[2]) SELECT_LOOP(bits##size, 1, 0, 1)                                  \
        else SELECT_LOOP(bits##size, 1, 0, 0)                                                \
    }
DEFINE_SELECT(1)
DEFINE_SELECT(2)
DEFINE_SELECT(4)
DEFINE_SELECT(8)
DEFINE_SELECT(16)

#define SELECT_TABLE {[1] = select1, [2] = select2, [4] = select4, [8] = select8, [16] = select16}
