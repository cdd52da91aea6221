/* For every QEMU machine. opq_embed.toolchain.linker_script puts the addresses from machines.toml above. */
ENTRY(opq_board_start)
MEMORY {
    FLASH (rx) : ORIGIN = flash_origin, LENGTH = flash_bytes
    RAM (rw) : ORIGIN = ram_origin, LENGTH = ram_bytes
}
SECTIONS {
    .boot boot_origin : { KEEP(*(.boot)) }
    /* Where the core boots from flash, the first 64 bytes are those of .boot. */
    .text ORIGIN(FLASH) + 64 : { *(.literal .text .literal.* .text*) } > FLASH
    .got : { opq_offset_table = .; *(.got.plt) *(.got*) } > FLASH
    .rodata : { *(.rodata* .srodata* .data.rel.ro*) . = ALIGN(4); } > FLASH
    .data : ALIGN(4) {
        opq_data_start = .;
        *(.data* .sdata*)
        . = ALIGN(4);
        opq_data_end = .;
    } > RAM AT > FLASH
    opq_data_load = LOADADDR(.data);
    .bss (NOLOAD) : ALIGN(4) {
        opq_bss_start = .;
        *(.sbss* .bss* COMMON)
        . = ALIGN(4);
        opq_bss_end = .;
    } > RAM
    opq_stack_top = ORIGIN(RAM) + LENGTH(RAM);
    __exidx_start = 0; __exidx_end = 0; /* nothing unwinds */
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame*) }
}
