#include "opencl.h"

#include "check.h"
#include "device/kernels/spirv_options.h"

#include <dlfcn.h>

enum { DEVICE_TYPE_CPU = 2, PROGRAM_BINARY_SIZES = 0x1165, PROGRAM_BINARIES, BUILD_LOG = 0x1183 };

/* The runtime is opened by its path, so the test needs neither OpenCL's headers nor its loader. */
#define CL(result, name, ...) ((result(*)(__VA_ARGS__))function_named("cl" #name))

static void *library, *device, *context, *queue, *kernels[KERNEL_NAMES];

static void (*function_named(const char *name))(void) {
    void (*function)(void);
    *(void **)&function = dlsym(library, name);
    CHECK_THAT(function, "%s", dlerror());
    return function;
}

static void open_context(const char *runtime) {
    void *platform;
    library = dlopen(runtime, RTLD_NOW);
    CHECK_THAT(library, "%s", dlerror());
    CHECK(!CL(int, GetPlatformIDs, unsigned, void **, void *)(1, &platform, NULL));
    CHECK(!CL(int, GetDeviceIDs, void *, uint64_t, unsigned, void **,
              void *)(platform, DEVICE_TYPE_CPU, 1, &device, NULL));
    context = CL(void *, CreateContext, void *, unsigned, void **, void *, void *,
                 int *)(NULL, 1, &device, NULL, NULL, NULL);
    CHECK(context);
}

static unsigned char *read_whole(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rb");
    CHECK_THAT(file && !fseek(file, 0, SEEK_END), "cannot read %s", path);
    *bytes = (size_t)ftell(file);
    unsigned char *contents = allocate(*bytes);
    rewind(file);
    CHECK(fread(contents, 1, *bytes, file) == *bytes && !fclose(file));
    return contents;
}

static void build(void *program) {
    static char log[1 << 16];
    CHECK(program);
    int failure = CL(int, BuildProgram, void *, unsigned, void **, const char *, void *,
                     void *)(program, 1, &device, "-cl-std=CL2.0", NULL, NULL);
    CL(int, GetProgramBuildInfo, void *, void *, unsigned, size_t, char *, size_t *)
    (program, device, BUILD_LOG, sizeof log, log, NULL);
    CHECK_THAT(!failure, "%d: %.2000s", failure, log);
}

static void ask_program(void *program, unsigned question, void *answer) {
    CHECK(!CL(int, GetProgramInfo, void *, unsigned, size_t, void *,
              size_t *)(program, question, sizeof(size_t), answer, NULL));
}

void opencl_compile(const char *runtime, const char *module, const char *binary) {
    size_t bytes;
    unsigned char *contents = read_whole(module, &bytes);
    open_context(runtime);
    void *program = CL(void *, CreateProgramWithIL, void *, void *, size_t,
                       int *)(context, contents, bytes, NULL);
    build(program);
    free(contents);
    ask_program(program, PROGRAM_BINARY_SIZES, &bytes);
    contents = allocate(bytes);
    ask_program(program, PROGRAM_BINARIES, &contents);
    FILE *file = fopen(binary, "wb");
    CHECK(file && fwrite(contents, 1, bytes, file) == bytes && !fclose(file));
    free(contents);
}

void opencl_open(const char *runtime, const char *binary) {
    static const char *const names[KERNEL_NAMES] = KERNEL_ENTRIES;
    size_t bytes;
    unsigned char *contents = read_whole(binary, &bytes);
    open_context(runtime);
    void *program =
        CL(void *, CreateProgramWithBinary, void *, unsigned, void **, size_t *, unsigned char **,
           int *, int *)(context, 1, &device, &bytes, &contents, NULL, NULL);
    build(program);
    free(contents);
    for (int name = 0; name < KERNEL_NAMES; name++) {
        kernels[name] =
            CL(void *, CreateKernel, void *, const char *, int *)(program, names[name], NULL);
        CHECK_THAT(kernels[name], "the module lacks %s", names[name]);
    }
    queue = CL(void *, CreateCommandQueueWithProperties, void *, void *, void *,
               int *)(context, device, NULL, NULL);
    CHECK(queue);
}

/* The runtime refuses an argument of another size than the module's. */
static void launch_part(const struct kernel_launch *part) {
    static const size_t lanes[KERNEL_NAMES] = {[KERNEL_FOR_COLLECTIVES] = SPIRV_COLLECTIVE_LANES,
                                               [KERNEL_FOR_MESSAGES] = SPIRV_MESSAGES_LANES,
                                               [KERNEL_FOR_MEETINGS] = SPIRV_MEETING_LANES};
    size_t all_lanes = lanes[part->name] * (size_t)part->blocks;
    size_t bytes = part->name == KERNEL_FOR_MESSAGES ? sizeof(struct kernel_messages)
                                                     : sizeof(struct kernel_collective);
    CHECK(!CL(int, SetKernelArg, void *, unsigned, size_t, void *)(kernels[part->name], 0, bytes,
                                                                   part->parameters));
    CHECK(!CL(int, EnqueueNDRangeKernel, void *, void *, unsigned, size_t *, size_t *,
              const size_t *, unsigned, void *, void *)(
        queue, kernels[part->name], 1, NULL, &all_lanes, &lanes[part->name], 0, NULL, NULL));
}

void opencl_launch(const struct kernel_launch *launch) {
    for (uint32_t index = 0; index < kernel_part_count(launch); index++) {
        struct kernel_launch part = kernel_part(launch, index);
        launch_part(&part);
    }
    CHECK(!CL(int, Flush, void *)(queue));
}

void opencl_finish(void) {
    CHECK(!CL(int, Finish, void *)(queue));
}
