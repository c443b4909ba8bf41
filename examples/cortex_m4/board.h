#pragma once

#include <stdint.h>

/* Since the start. Under `qemu -icount shift=0` each instruction takes one. */
uint32_t nanoseconds(void);
