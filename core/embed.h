/* Files that the assembler builds into the program. Their object must depend on
 * them in the Makefile. */
#ifndef RF_CORE_EMBED_H
#define RF_CORE_EMBED_H

/* Defines `name` as the text of the file at `path`, followed by a 0. */
#define RF_EMBED(name, path)                                             \
    __asm__(".pushsection .rodata\n" #name ":\n"                         \
            ".incbin \"" path "\"\n"                                     \
            ".byte 0\n"                                                  \
            ".popsection");                                              \
    /* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declarator */ \
    extern const char name[] __attribute__((visibility("hidden")))

#endif
