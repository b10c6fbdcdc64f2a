// Kernels for Hopper and Blackwell. They move and multiply tiles, and compute nothing of use.
#define KERNEL extern "C" __global__ void
#define MAP const __grid_constant__ CUtensorMap

__device__ unsigned shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void expect(uint64_t* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared(barrier)), "r"(bytes));
}

__device__ void wait(uint64_t* barrier, int phase) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(shared(barrier)), "r"(phase));
}

__device__ void load_box(const CUtensorMap* map, int x, int y, uint64_t* barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(0), "l"(map), "r"(x), "r"(y), "r"(shared(barrier)));
}

// Tiles of 128 x 256, in steps of 64 through three stages. The fifth warp loads, and the first multiplies.
KERNEL specialised_matmul(MAP a, MAP b, MAP c, int k) {
  __shared__ uint64_t full[3];
  int row = 128 * blockIdx.x, column = 256 * blockIdx.y;
  if (threadIdx.x == 128) {
    for (int step = 0; step < k / 64; step++) {
      expect(full + step % 3, (128 + 256) * 64 * 2);
      load_box(&a, 64 * step, row, full + step % 3);
      load_box(&b, 64 * step, column, full + step % 3);
    }
  } else if (threadIdx.x == 0) {
    constexpr unsigned bf16_128_by_256 = 1 << 7 | 1 << 10 | 256 / 8 << 17 | 128 / 16 << 24;
    for (int step = 0; step < k / 64; step++) {
      wait(full + step % 3, step / 3 % 2);
      for (int part = 0; part < 4; part++)
        asm volatile("tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %1, %2, 1;" ::"r"(0), "l"(0l), "r"(bf16_128_by_256));
    }
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 ::"l"(&c), "r"(column), "r"(row), "r"(0));
  }
}

// Each block of a pair loads half of the pair's 8 KiB for both, and adds all of it to `sums`.
extern "C" __global__ void __cluster_dims__(2) paired_sums(const char* x, char* sums) {
  __shared__ uint64_t full;
  unsigned rank, pair;
  asm("mov.u32 %0, %%cluster_ctarank; mov.u32 %1, %%clusterid.x;" : "=r"(rank), "=r"(pair));
  if (threadIdx.x == 0) {
    expect(&full, 8192);
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1], 4096, [%2], %3;"
                 ::"r"(4096 * rank), "l"(x + 8192 * pair + 4096 * rank), "r"(shared(&full)), "h"(short(3)));
    wait(&full, 0);
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%0], [%1], 8192;" ::"l"(sums), "r"(0));
  }
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;");
}

KERNEL read_neighbour(float* y) {
  __shared__ float own[128];
  own[threadIdx.x] = threadIdx.x;
  unsigned theirs;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(shared(own + threadIdx.x)), "r"(blockIdx.x & 1 ^ 1));
  asm volatile("ld.shared::cluster.f32 %0, [%1];" : "=f"(y[128 * blockIdx.x + threadIdx.x]) : "r"(theirs) : "memory");
}

// One loop over all of a block's steps, which stores at the end of each tile.
KERNEL walk_tiles(const float* x, float* y, int tiles, int steps) {
  float sum = 0;
  int step = 0, tile = 0;
#pragma unroll 1
  for (int n = 0; n < tiles * steps; n++) {
    sum += x[32 * step + threadIdx.x];
    if (step == steps - 1) y[32 * tile++ + threadIdx.x] = sum;
    step = step == steps - 1 ? 0 : step + 1;
  }
}
