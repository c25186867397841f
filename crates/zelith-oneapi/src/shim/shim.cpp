// There are no kernels here, so any C++17 compiler builds it.
#include "shim.h"

#include <sycl/sycl.hpp>

#include <sycl/ext/oneapi/backend/level_zero.hpp>
#include <sycl/ext/oneapi/weak_object.hpp>
#ifdef ZELITH_MKL
#include <mkl_service.h>
#include <oneapi/mkl/blas.hpp>
#endif

#include <cstdio>
#include <stdexcept>

namespace {

template <class Work> const char *guarded(Work work) noexcept {
  static thread_local char message[1024];
  try {
    work();
    return nullptr;
  } catch (const std::exception &error) {
    std::snprintf(message, sizeof message, "%s", error.what());
    return message;
  } catch (...) {
    return "an unknown exception";
  }
}

// SYCL's own handler would end the process.
void rethrow(sycl::exception_list errors) {
  for (const auto &error : errors) std::rethrow_exception(error);
}

sycl::queue make_queue(void *ze_device, void *ze_context, void *ze_list) {
  constexpr auto backend = sycl::backend::ext_oneapi_level_zero;
  constexpr auto keep = sycl::ext::oneapi::level_zero::ownership::keep;
  const sycl::property_list in_order{sycl::property::queue::in_order()};
  if (!ze_device) {
    sycl::device cpu(sycl::cpu_selector_v);
    return {sycl::context(cpu, rethrow), cpu, rethrow, in_order};
  }
  auto device = sycl::make_device<backend>(static_cast<ze_device_handle_t>(ze_device));
  auto context = sycl::make_context<backend>(
      {static_cast<ze_context_handle_t>(ze_context), {device}, keep}, rethrow);
  if (!ze_list) return {context, device, rethrow, in_order};
  auto list = static_cast<ze_command_list_handle_t>(ze_list);
  return sycl::make_queue<backend>({list, device, keep, in_order}, context, rethrow);
}

sycl::queue &queue_of(const zelith_sycl *sycl) { return *static_cast<sycl::queue *>(sycl->queue); }

} // namespace

const char *zelith_open(zelith_sycl *sycl, void *device, void *context, void *list) {
  return guarded([&] {
    auto queue = make_queue(device, context, list);
    *sycl = {new sycl::device(queue.get_device()), new sycl::context(queue.get_context()),
             new sycl::queue(queue)};
  });
}

const char *zelith_wait(const zelith_sycl *sycl) {
  return guarded([&] { queue_of(sycl).wait_and_throw(); });
}

bool zelith_close(const zelith_sycl *sycl) {
  bool released = false;
  guarded([&] {
    auto *context = static_cast<sycl::context *>(sycl->context);
    sycl::ext::oneapi::weak_object<sycl::context> watcher(*context);
    delete &queue_of(sycl);
    delete context;
    delete static_cast<sycl::device *>(sycl->device);
    released = watcher.expired();
  });
  return released;
}

const char *zelith_guard(void (*work)(void *), void *state) {
  return guarded([&] { work(state); });
}

#ifdef ZELITH_MKL

const char *zelith_gemm(const zelith_sycl *sycl, int64_t m, int64_t n, int64_t k, int64_t batch,
                        float alpha, const zelith_matrices *a, const zelith_matrices *b, float beta,
                        const zelith_matrices *c) {
  namespace blas = oneapi::mkl::blas::row_major;
  using oneapi::mkl::bfloat16;
  using oneapi::mkl::transpose;
  const auto op_a = a->transposed ? transpose::T : transpose::N;
  const auto op_b = b->transposed ? transpose::T : transpose::N;
  auto gemm = [&](auto factor, auto result, auto scalar) {
    const auto *x = static_cast<const decltype(factor) *>(a->first);
    const auto *y = static_cast<const decltype(factor) *>(b->first);
    auto *z = static_cast<decltype(result) *>(c->first);
    const decltype(scalar) of_product = alpha, of_old = beta;
    if (batch == 1)
      blas::gemm(queue_of(sycl), op_a, op_b, m, n, k, of_product, x, a->leading, y, b->leading,
                 of_old, z, c->leading);
    else
      blas::gemm_batch(queue_of(sycl), op_a, op_b, m, n, k, of_product, x, a->leading, a->stride, y,
                       b->leading, b->stride, of_old, z, c->leading, c->stride, batch);
  };
  const bool widens = c->element == zelith_f32;
  const sycl::half half{};
  return guarded([&] {
    switch (a->element) {
    case zelith_f32: return gemm(0.0f, 0.0f, 0.0f);
    case zelith_f16: return widens ? gemm(half, 0.0f, 0.0f) : gemm(half, half, half);
    case zelith_bf16:
      return widens ? gemm(bfloat16(), 0.0f, 0.0f) : gemm(bfloat16(), bfloat16(), 0.0f);
    default: throw std::invalid_argument("unknown element type");
    }
  });
}

const char *zelith_empty_mkl_caches() { return guarded(mkl_free_buffers); }

#endif
