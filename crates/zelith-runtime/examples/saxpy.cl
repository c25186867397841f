kernel void saxpy(float a, global const float* x, global float* y, uint len) {
    size_t i = get_global_id(0);
    if (i < len) y[i] += a * x[i];
}
