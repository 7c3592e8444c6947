// runtime/cpu/kernels/map.h: runs an elementwise formula over strided operands, a block at a time.
#pragma once

#include "runtime/cpu/kernels/families.h"
#include "runtime/kernels/map.h"

#define map_plan FOR_THIS_SET(map_plan)
#define map_run FOR_THIS_SET(map_run)
#define map_operate_on_floats FOR_THIS_SET(map_operate_on_floats)
#define map_add_and_activate FOR_THIS_SET(map_add_and_activate)
#define map_operate_on_integers FOR_THIS_SET(map_operate_on_integers)

enum { MAP_BLOCK = 512 }; // the most elements in a block

typedef struct MapPlan MapPlan;

// `views` are the inputs, then the outputs. The formula is borrowed.
Error *map_plan(Cpu *cpu, const MapParams *formula, const View *views, int inputs, int outputs, MapPlan **result);
// `data` is in the order of the views.
void map_run(const MapPlan *plan, void *const *data);

// y = one operation on the arrays x, over one block. For floats, `count` is a whole number of vectors. y may be any x.
void map_operate_on_floats(MapCode code, float *y, const void *const x[MAP_MAX_ARITY], int64_t count);
void map_operate_on_integers(MapCode code, int64_t *y, const void *const x[MAP_MAX_ARITY], int64_t count);
// MAP_ADD and then MAP_RELU or MAP_TANH, as a layer's bias and activation are, in the time of the second alone.
void map_add_and_activate(MapCode activation, float *y, const void *const x[MAP_MAX_ARITY], int64_t count);
