# The public surface of release 0.1. Later releases may add to it, and take nothing away.
names: [Attention, Explanation, RunError, UserError, ablate, export, load, register_attention, train, validate]
settings:
  train: [plugin, data, config, epochs, imgsz, batch, accumulate, lr, weight_decay, warmup, clip, loaded_lr, freeze,
    progressive, mosaic, mosaic_off, zoom, shift, hue, saturation, brightness, flip, device, amp, compile, workers,
    cache, model, scale, attention, weights, seed, out, resume, val_every, patience, export]
  val: [plugin, data, weights, predictions, split, imgsz, batch, device, save_predictions, out]
  predict: [plugin, weights, source, conf, imgsz, batch, device, out, draw, attention_maps, detection, point]
  export: [plugin, weights, out, imgsz, dynamic, precision, data, raw]
  ablate: [plugin, data, config, epochs, imgsz, batch, accumulate, lr, weight_decay, warmup, clip, loaded_lr, freeze,
    progressive, mosaic, mosaic_off, zoom, shift, hue, saturation, brightness, flip, device, amp, compile, workers,
    cache, study, out, seeds, scale, weights]
  info: [plugin, model, scale, attention, weights, imgsz]
  check: [data, labels_only, out]
attention:
  se: [reduction]
  eca: [kernel]
  cbam: [reduction, kernel]
  context: [reduction]
  psa: [heads, dropout]
  c2psa: [repeats, heads, dropout]
  window: [window, heads, dropout]
  area: [areas, heads, dropout]
  linear: [heads, dropout]
  deformable: [points, heads, dropout]
  cross: [heads, dropout]
blocks:
  conv: [channels, kernel, stride]
  c3k: [channels, repeats]
  c3k2: [channels, repeats, expansion, unit]
  sppf: [channels]
  upsample: []
  backbone: [stride]
records:
  Report: [format, study, data, out, seeds, validation_images, settings, variants, failures]
  VariantResult: [name, ap, mean_ap, ap_small, ap_medium, ap_large, pairs, delta, interval, verdict, seeds_needed,
    unpaired_half_width, parameters, gflops, latency_ms, runs]
  Failure: [variant, seed, message]
  Summary: [parameters, deployed_parameters, gflops, imgsz, nodes]
  Problem: [kind, split, count, message, examples]
  ClassCount: [name, boxes, small, medium, large]
  SplitCount: [name, images, boxes, crowds, backgrounds, per_class, samples]
  Checked: [classes, splits, problems]
  Difference: [box, logit]
  Exported: [file, precision, imgsz, bytes, latency_ms, checked_shapes, error, tolerance, ap_before, ap_after]
  Scores: [ap, ap50, ap75, ap_small, ap_medium, ap_large, ar1, ar10, ar100, ar_small, ar_medium, ar_large, per_class,
    best_conf, best_f1]
  ClassScores: [id, name, boxes, ap, ap50, ap75, ar100]
  Detection: [box, score, category_id, name]
  Prediction: [file, width, height, detections, frame]
  NodeSummary: [name, type, stride, channels, attention, at, tokens, pairs]
  Trained: [out, last, best, epochs, best_epoch, scores, onnx]
load: [weights, imgsz, device, plugin]
