// A library gives each plan a 128 KiB workspace on the GPU, and its binding leaves the plan to a finalizer, as
// bindings for Julia or the JVM do. The host's heap stays small, so the finalizers run only at exit.
//
//   nvcc -g examples/plan_workspace.cu -o plan_workspace
//   letgo exec -- ./plan_workspace          128 KiB x 10,000 = 1.22 GiB from make_plan
//   letgo exec -- ./plan_workspace fixed    passes
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

constexpr int CALLS = 10000, WORKSPACE_BYTES = 128 << 10;

struct Plan {
    float *workspace;
};

__global__ void contract(float *workspace) { workspace[threadIdx.x] = threadIdx.x; }

Plan make_plan()
{
    Plan plan;
    if (cudaError_t error = cudaMalloc(&plan.workspace, WORKSPACE_BYTES)) {
        std::fprintf(stderr, "cudaMalloc: %s\n", cudaGetErrorString(error));
        std::exit(1);
    }
    return plan;
}

void destroy_plan(Plan plan) { cudaFree(plan.workspace); }

int main(int argc, char **argv)
{
    bool fixed = argc > 1 && !std::strcmp(argv[1], "fixed");
    std::vector<Plan> finalizers;
    for (int call = 0; call < CALLS; call++) {
        Plan plan = make_plan();
        contract<<<1, 256>>>(plan.workspace);
        if (fixed)
            destroy_plan(plan);
        else
            finalizers.push_back(plan);
    }
    for (Plan plan : finalizers)
        destroy_plan(plan);
    return cudaDeviceSynchronize() != cudaSuccess;
}
