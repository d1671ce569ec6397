// Comes first in a file that is compiled for each SIMD level. The tag keeps the linker from merging
// shared functions across levels. Kernels inline them with `flatten`, which g++ does not carry
// through always_inline.
#pragma once

#define JSR_QUOTE(name) #name
#define JSR_TAG(name) __attribute__((abi_tag(JSR_QUOTE(name))))
#define JSR_FN JSR_TAG(JSR_LEVEL) inline
