/* Arm's MPS2 board with the AN386 image, a Cortex-M4. Its first memory stands in for flash. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}

ENTRY(reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : ALIGN(4) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  data_in_flash = LOADADDR(.data);
  .bss : ALIGN(4) { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
  /* The C library's heap starts here. Only the example's files use it. */
  end = ALIGN(8);
  stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
