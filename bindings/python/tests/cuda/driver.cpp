// A stand-in for libcuda and libnvrtc that compiles each kernel for the host and runs its threads one by one.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

namespace {
constexpr int DEVICES = 5, INVALID_VALUE = 1, INVALID_CONTEXT = 201, COMPILATION = 6;
thread_local std::vector<long> contexts;

struct Function {
    void (*run_block)(const unsigned *, void **);
    long context;
};
struct Program { std::string source, path; };

int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
}

extern "C" {
long launches, last_stream;

int cuInit(unsigned) { return 0; }
int cuDeviceGetCount(int *count) { return *count = DEVICES, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int) {
    constexpr int MULTIPROCESSORS = 16, MAJOR = 75;
    return *value = attribute == MULTIPROCESSORS ? 4 : attribute == MAJOR ? setting("MODEL_MAJOR", 9) : 0, 0;
}
int cuDevicePrimaryCtxRetain(long *context, int device) { return *context = device + 1, 0; }
int cuCtxGetCurrent(long *context) { return *context = contexts.empty() ? 0 : contexts.back(), 0; }
int cuCtxPushCurrent_v2(long context) { return contexts.push_back(context), 0; }
int cuCtxPopCurrent_v2(long *context) { return *context = contexts.back(), contexts.pop_back(), 0; }
int cuStreamCreate(long *stream, unsigned) { return *stream = 1, contexts.empty() ? INVALID_CONTEXT : 0; }
int cuStreamSynchronize(long) { return 0; }
int cuMemHostAlloc(void **memory, size_t size, unsigned) {
    return *memory = aligned_alloc(4096, size), contexts.empty() ? INVALID_CONTEXT : 0;
}
int cuModuleLoadData(void **module, const char *path) {
    return contexts.empty() ? INVALID_CONTEXT : (*module = dlopen(path, RTLD_NOW)) ? 0 : INVALID_VALUE;
}
int cuModuleGetFunction(Function **function, void *module, const char *name) {
    *function = new Function{(decltype(Function::run_block))dlsym(module, "model"), contexts.back()};
    return dlsym(module, name) ? 0 : INVALID_VALUE;
}

int cuLaunchKernel(Function *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned, long stream, void **arguments, void **) {
    if (contexts.empty() || contexts.back() != function->context) return INVALID_CONTEXT;
    if (!grid_x || !grid_y || grid_x >> 31 || grid_y >> 16 || grid_z * block_z != 1) return INVALID_VALUE;
    if (!block_x || !block_y || block_x * block_y > 1024) return INVALID_VALUE;
    __atomic_add_fetch(&launches, 1, __ATOMIC_RELAXED);
    __atomic_store_n(&last_stream, stream, __ATOMIC_RELAXED);
    // A kernel must be right on any grid, and a huge one can be tried at its ends alone.
    if (setting("MODEL_ONE_BLOCK", 0)) grid_x = grid_y = 1;
    const unsigned step = setting("MODEL_END_BLOCKS", 0) ? grid_x - 1 : 1;
    for (unsigned y = 0; y < grid_y; ++y) {
        for (unsigned x = 0; x < grid_x; x += step) {
            const unsigned launch[] = {(unsigned)function->context - 1, grid_x, grid_y, block_x, block_y, x, y};
            function->run_block(launch, arguments);
        }
    }
    return 0;
}

int nvrtcCreateProgram(Program **program, const char *source, const char *, int, void *, void *) {
    return *program = new Program{source, ""}, 0;
}
int nvrtcDestroyProgram(Program **program) { return delete *program, 0; }
int nvrtcGetProgramLogSize(Program *, size_t *size) { return *size = 1, 0; }
int nvrtcGetProgramLog(Program *, char *log) { return *log = 0, 0; }
int nvrtcGetCUBINSize(Program *program, size_t *size) { return *size = program->path.size() + 1, 0; }
int nvrtcGetCUBIN(Program *program, char *path) { return strcpy(path, program->path.c_str()), 0; }

int nvrtcGetPTXSize(Program *, size_t *) { return COMPILATION; }
int nvrtcGetPTX(Program *, char *) { return COMPILATION; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = 2, 0; }
int nvrtcGetSupportedArchs(int *known) { return known[0] = 80, known[1] = 90, 0; }

int nvrtcCompileProgram(Program *program, int, void *) {
    std::string source = program->source;
    if (setting("MODEL_MISCOMPILES", 0)) source = "#define __fmul_rn(a, b) (1.02f * (a) * (b))\n" + source;
    const size_t start = source.rfind("void nonlin_") + 5;
    const std::string name = source.substr(start, source.find('(', start) - start);
    const std::string stem = FOLDER "/" + name + std::to_string(std::hash<std::string>()(source));
    program->path = stem + ".so";
    if (std::ifstream(program->path)) return 0;
    std::ofstream(stem + ".cpp") << source << "extern \"C\" void model(const unsigned *launch, void **arguments) { run_block("
                                 << name << ", launch, arguments); }\n";
    // A misaligned vector faults on a GPU, and so it does here.
    const std::string command = "cd '" FOLDER "' && c++ -std=c++17 -Og -shared -fPIC -march=native -ffp-contract=off -w -fno-strict-aliasing "
        "-fsanitize=alignment -fsanitize-undefined-trap-on-error -include device.h '" + stem + ".cpp' -o '" + program->path + "'";
    return system(command.c_str()) ? COMPILATION : 0;
}
}
