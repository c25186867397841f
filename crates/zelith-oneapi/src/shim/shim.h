// A C interface to what oneAPI offers only in C++: SYCL's objects, and oneMKL's GEMM.
//
// A function that returns text returns null on success. The text says what went wrong, and lasts
// until the thread's next failure. No exception leaves these functions.
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A sycl::device, a sycl::context and an in-order sycl::queue.
struct zelith_sycl {
  void *device;
  void *context;
  void *queue;
};

enum { zelith_f32, zelith_f16, zelith_bf16 };

// Wraps Level Zero's handles, which stay the caller's. Without an immediate `list` the queue is
// SYCL's own. Without a `device` it is on the CPU.
const char *zelith_open(struct zelith_sycl *sycl, void *device, void *context, void *list);
const char *zelith_wait(const struct zelith_sycl *sycl);
// Returns false if something else still holds the SYCL context.
bool zelith_close(const struct zelith_sycl *sycl);

// Calls `work`, and catches what it throws.
const char *zelith_guard(void (*work)(void *), void *state);

// A batch of row-major matrices. Distances are in elements.
struct zelith_matrices {
  void *first;
  int element;
  bool transposed;
  int64_t leading;
  int64_t stride;
};

// Queues c = alpha·a·b + beta·c, for each of the batch. c has the type of a and b, or is f32.
const char *zelith_gemm(const struct zelith_sycl *sycl, int64_t m, int64_t n, int64_t k,
                        int64_t batch, float alpha, const struct zelith_matrices *a,
                        const struct zelith_matrices *b, float beta,
                        const struct zelith_matrices *c);
// Empties oneMKL's caches, which hold SYCL contexts.
const char *zelith_empty_mkl_caches(void);

#ifdef __cplusplus
}
#endif
