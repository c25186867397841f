kernel void add(global int *values, int amount) {
    values[get_global_id(0)] += amount;
}

kernel void triple(global int *values) {
    values[get_global_id(0)] *= 3;
}

kernel void halve(global float *values) {
    values[get_global_id(0)] *= 0.5f;
}

kernel void reverse(global int *values, local int *scratch) {
    size_t item = get_local_id(0);
    scratch[item] = values[item];
    barrier(CLK_LOCAL_MEM_FENCE);
    values[item] = scratch[get_local_size(0) - 1 - item];
}

kernel void gather(global int *values, global const ulong *addresses) {
    values[get_global_id(0)] = *(global const int *)addresses[get_global_id(0)];
}

kernel void poke(global int *values, ulong index) {
    values[index] = 7;
}
