/* The random draws of runtime/keys.py, bit for bit, with a run's own in each lane. */
#pragma once

#include <stdint.h>

#include "vectors.h"

typedef struct {
    bits words[2];
} Key;

/* MurmurHash3's finaliser, in which each bit of the value affects every bit of the result. */
#define MIX(value)                                                                                                     \
    value = (value ^ value >> 16) * 0x85EBCA6B;                                                                        \
    value = (value ^ value >> 13) * 0xC2B2AE35;                                                                        \
    return value ^ value >> 16

INLINE uint32_t mix(uint32_t value) {
    MIX(value);
}

INLINE bits mix_lanes(bits value) {
    MIX(value);
}

/* jax.random.fold_in, which is Threefry-2x32 (Salmon et al. 2011). */
static Key fold_in(Key key, uint32_t number) {
    const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
    const bits words[3] = {key.words[0], key.words[1], key.words[0] ^ key.words[1] ^ 0x1BD11BDA};
    bits left = words[0];
    bits right = words[1] + number;
    UNROLLED (i, 5) {
        UNROLLED (j, 4) {
            int rotation = rotations[i % 2][j];
            left += right;
            right = (right << rotation | right >> (32 - rotation)) ^ left;
        }
        left += words[(i + 1) % 3];
        right += words[(i + 2) % 3] + (uint32_t)(i + 1);
    }
    return (Key){{left, right}};
}

/* `random_bits(key)`. */
INLINE bits random_bits(Key key) {
    return mix_lanes(mix_lanes(key.words[0]) ^ key.words[1]);
}

/* `random_bits(key, *path, part)`, from `random_bits(key, *path)`. */
INLINE bits extend(bits drawn, uint32_t part) {
    return mix_lanes(drawn + part);
}
