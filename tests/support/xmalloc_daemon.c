/* A process that allocates as Slurm's src/common/xmalloc.c does, on the real allocator.
 * It takes a command on each line, `VERB COUNT SIZE WORD`, and answers each with a line. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define IS(name) (strcmp(verb, name) == 0)

static void **kept;
static const char *secret = "";

static void *stamp(size_t *header, size_t size) {
    header[0] = 0x42;
    header[1] = size;
    return header + 2;
}

static void *xmalloc(size_t size) { return stamp(calloc(1, size + 16), size); }

static void *xrealloc(void *block, size_t size) {
    return stamp(realloc((size_t *)block - 2, size + 16), size);
}

static void xfree(void *block) {
    ((size_t *)block)[-2] = 0;
    free((size_t *)block - 2);
}

static void keep(void **block) {
    *block = kept;
    kept = block;
}

/* Like a list, it begins with its type's number and points into itself. */
static void *filled(void *block, size_t size, uint64_t first) {
    uint64_t *words = block;
    for (size_t i = 1; i < size / 8; i++)
        words[i] = i % 2 ? (uint64_t)&words[i] : 0;
    words[0] = first;
    if (size >= 8 + strlen(secret))
        memcpy((char *)block + (first ? 8 : 0), secret, strlen(secret));
    return block;
}

/* Builds and frees a chain of blocks without end, as a purge of jobs does. */
static void *churn(void *unused) {
    for (unsigned seed = gettid();;) {
        void **chain = NULL;
        for (int i = rand_r(&seed) % 20000; i; i--) {
            void **block = xmalloc(16 + rand_r(&seed) % 2000);
            *block = chain;
            chain = block;
        }
        while (chain) {
            void **next = *chain;
            xfree(chain);
            chain = next;
        }
    }
    return unused;
}

/* Moves a block whose neighbours are free, so that glibc leaves its old header whole. */
static void outgrow(size_t count, size_t size, int after_is_free) {
    void *(*trios)[3] = calloc(count, sizeof *trios);
    for (size_t i = 0; i < count; i++) {
        for (int j = 0; j < 3; j++)
            trios[i][j] = xmalloc(size);
        keep(xmalloc(size));
    }
    for (size_t i = 0; i < count; i++) {
        xfree(trios[i][0]);
        keep(after_is_free ? (xfree(trios[i][2]), xmalloc(4 * size)) : trios[i][2]);
        keep(xrealloc(trios[i][1], 4 * size));
    }
    explicit_bzero(trios, count * sizeof *trios);
}

static void *mapped(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void obey(const char *verb, size_t count, size_t size, uint64_t word) {
    pthread_t thread;
    if (IS("outgrow"))
        return outgrow(count, size, word);
    /* An allocator that keeps no sizes between its blocks. */
    for (char *slab = IS("slab") ? mapped(count * (size + 16)) : NULL; slab && count; count--)
        keep(stamp((size_t *)(slab + (count - 1) * (size + 16)), size));
    while (count--) {
        if (IS("keep"))
            keep(filled(xmalloc(size), size, word));
        else if (IS("lose"))
            filled(xmalloc(size), size, word);
        else if (IS("mix")) /* One lost list among blocks of many sizes, of `size` bytes in all. */
            for (size_t left = (filled(xmalloc(4064), 4064, word), size), next; left > 600;
                 left -= next)
                next = 16 + rand() % 500, keep(filled(xmalloc(next), next, 0));
        else if (IS("free")) {
            void **block = kept;
            kept = *block;
            xfree(block);
        } else if (IS("churn"))
            pthread_create(&thread, NULL, churn, NULL);
        else if (IS("reserve"))
            mapped(size);
    }
}

/* Finished calls leave addresses on the stack, where they would hide a lost block. */
static void wipe_stack(void) {
    char room[16384];
    explicit_bzero(room, sizeof room);
}

int main(int argc, char **argv) {
    char line[200], verb[20];
    prctl(PR_SET_NAME, argv[1]);
    if (argc > 2)
        secret = argv[2];
    do {
        size_t count = 0, size = 0;
        uint64_t word = 0;
        puts("ready");
        fflush(stdout);
        if (!fgets(line, sizeof line, stdin))
            return 0;
        sscanf(line, "%19s %zu %zu %lu", verb, &count, &size, &word);
        if (IS("exec"))
            execv(argv[0], argv);
        if (IS("forbid"))
            prctl(PR_SET_DUMPABLE, 0);
        obey(verb, count, size, word);
        wipe_stack();
    } while (1);
}
