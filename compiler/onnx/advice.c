#include "compiler/onnx/advice.h"

const char *advise_export_for_training(Exporter exporter, bool has_batchnorm) {
    if (exporter == EXPORTER_DYNAMO && !has_batchnorm)
        return "export with torch.onnx.export(model.train(), ..., dynamo=True, optimize=False)";
    if (exporter_is_pytorch(exporter))
        return "export with torch.onnx.export(model.train(), ..., dynamo=False, "
               "training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)";
    if (exporter == EXPORTER_OTHER) return "export the model in training mode, and run no optimizer over the file";
    if (exporter == EXPORTER_JAX2ONNX) return "to train with Flax's Dropout, export it with deterministic=False";
    return "this exporter writes models for inference only; that suits fine-tuning, for which you may list no_dropout "
           "in "
           "output.ignore_warnings";
}

const char *advise_keeping_batchnorm(Exporter exporter) {
    if (exporter_is_pytorch(exporter) || exporter == EXPORTER_OTHER) return advise_export_for_training(exporter, true);
    return "this exporter always does that, which suits fine-tuning; to train from scratch, build the model with "
           "LayerNormalization or GroupNormalization in its place";
}

const char *advise_open_batch(Arena *arena, Exporter exporter, const char *input) {
    switch (exporter) {
    case EXPORTER_TORCHSCRIPT:
        return arena_format(arena,
                            "export with torch.onnx.export(..., input_names=[\"%s\", ...], "
                            "dynamic_axes={\"%s\": {0: \"batch\"}, ...})",
                            input, input);
    case EXPORTER_DYNAMO:
        return "export with torch.onnx.export(..., dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}, ...]), an entry for "
               "each input, from an example of 2 or more samples";
    case EXPORTER_TF2ONNX: return "export with input_signature=[tf.TensorSpec([None, ...])]";
    case EXPORTER_JAX2ONNX: return "name the first axis, as in jax2onnx.to_onnx(model, [(\"B\", ...)])";
    case EXPORTER_SKL2ONNX: return "convert with initial_types=[(\"x\", FloatTensorType([None, ...]))]";
    case EXPORTER_PADDLE: return "export with input_spec=[paddle.static.InputSpec([None, ...])]";
    case EXPORTER_TUTTI: return "in forward, do not loop over the samples, or use their number as a Python int";
    default: return "export the model with the first axis of each input left open";
    }
}

const char *advise_moving_keras_weights(void) {
    return "before the export, call model.set_weights([w + np.random.normal(0, 1e-4, w.shape) for w in "
           "model.get_weights()])";
}
