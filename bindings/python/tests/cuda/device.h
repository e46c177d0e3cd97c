// What a kernel needs of CUDA, on the host. It includes nothing, so that each kernel compiles quickly.
#define __device__
#define __global__
#define __forceinline__ inline

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct Axes { unsigned x, y; };
static thread_local Axes threadIdx, blockIdx, blockDim, gridDim;
// The device that is modelled: bit 0 says which way its exp2 and its root err, and bit 1 its reciprocal. In the fifth, the low
// bits of the argument say.
static thread_local int device;

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float __fsqrt_rn(float x) { return __builtin_sqrtf(x); }
inline float fabsf(float x) { return __builtin_fabsf(x); }
inline float copysignf(float x, float sign) { return __builtin_copysignf(x, sign); }

inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __fma_rn(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline double fabs(double x) { return __builtin_fabs(x); }

// A NaN on either side stays, and -0 is less than +0.
inline float lesser(float a, float b) {
    return a != a || b != b ? __builtin_nanf("") : a < b || (a == b && __builtin_signbit(a)) ? a : b;
}
inline float greater(float a, float b) { return -lesser(-a, -b); }

inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }

// The rounded result, moved by as many places as the PTX manual allows. What it gives for zeros and infinities is exact.
inline float perturbed(float rounded, float argument, int places, int bit) {
    rounded = flushed(rounded);
    if (rounded == 0 || !__builtin_isfinite(rounded) || argument == 0) return rounded;
    const unsigned choice = device < 4 ? device : __float_as_uint(argument) * 2654435761u >> 30;
    return flushed(__uint_as_float(__float_as_uint(rounded) + (choice >> bit & 1 ? places : -places)));
}
inline float rough_exp2(float x) { return perturbed(__builtin_exp2(flushed(x)), flushed(x), 2, 0); }
inline float rough_reciprocal(float x) { return perturbed(1 / flushed(x), x, 1, 1); }
inline float rough_sqrt(float x) { return perturbed(__builtin_sqrtf(flushed(x)), x, 2, 0); }

namespace host_bf16 {
inline unsigned narrow(float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
inline unsigned pack(float first, float second) { return narrow(first) | narrow(second) << 16; }
}

namespace host_f16 {
inline unsigned narrow(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
inline unsigned pack(float first, float second) { return narrow(first) | narrow(second) << 16; }
inline float unpack(unsigned word, int place) { return __builtin_bit_cast(_Float16, (unsigned short)(word >> 16 * place)); }
}

template <class... Parameters>
void run_block(void (*kernel)(Parameters...), const unsigned *launch, void **arguments) {
    device = launch[0], gridDim = {launch[1], launch[2]}, blockDim = {launch[3], launch[4]}, blockIdx = {launch[5], launch[6]};
    struct Call {
        // Only in braces are arguments evaluated in order.
        Call(void (*kernel)(Parameters...), Parameters... given) {
            for (threadIdx.y = 0; threadIdx.y < blockDim.y; ++threadIdx.y)
                for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) kernel(given...);
        }
    };
    Call{kernel, *(Parameters *)*arguments++...};
}
