# The public surface of release 0.2.0. Later releases may add to it, and take nothing away.
names: [Attention, Category, ClassScores, Detection, Difference, Effect, Estimate, Explanation, Exported, Failure,
  Prediction, Predictor, Report, RunError, Scores, Spread, Trained, UserError, VariantResult, ablate, export, load,
  register_attention, register_block, register_box_loss, train, validate]
settings:
  train: [plugin, epochs, batch, accumulate, progressive, progressive_start, clip_share, lr, adam_lr, loaded_lr,
    warmup, cooldown, weight_decay, momentum, muon_iterations, adam_betas, clip, bn_momentum, ema_steps, box_gain,
    box_loss, class_gain, l1_gain, dfl_gain, one2one_weight, teacher_gain, tal_alpha, tal_beta, tal_topk, one2one_topk,
    mosaic, mosaic_off, zoom, shift, hue, saturation, brightness, flip, flipud, rotate90, rect, frame_step, device,
    amp, compile, channels_last, workers, cache, data, config, imgsz, teacher, unlabelled, nms, max_det, tile, reduce_jpeg,
    freeze, model, scale, attention, weights, seed, out, resume, val_every, patience, logger, export]
  val: [plugin, nms, max_det, rect, reduce_jpeg, tile, imgsz, batch, device, data, weights, predictions, split,
    conf, save_predictions, out]
  predict: [plugin, nms, max_det, rect, reduce_jpeg, tile, imgsz, batch, device, weights, source, conf, classes,
    out, format, draw, attention_maps, detection, point]
  export: [plugin, nms, max_det, weights, out, imgsz, dynamic, precision, data, raw, uint8, symmetric]
  ablate: [plugin, epochs, batch, accumulate, progressive, progressive_start, clip_share, lr, adam_lr, loaded_lr,
    warmup, cooldown, weight_decay, momentum, muon_iterations, adam_betas, clip, bn_momentum, ema_steps, box_gain,
    box_loss, class_gain, l1_gain, dfl_gain, one2one_weight, teacher_gain, tal_alpha, tal_beta, tal_topk, one2one_topk,
    mosaic, mosaic_off, zoom, shift, hue, saturation, brightness, flip, flipud, rotate90, rect, frame_step, device,
    amp, compile, channels_last, workers, cache, data, config, imgsz, teacher, unlabelled, nms, max_det, tile, reduce_jpeg,
    freeze, study, out, seeds, model, split, folds, executor, slurm, scale, weights]
  info: [plugin, model, scale, attention, weights, imgsz]
  check: [data, imgsz, labels_only, out]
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
  coordinate: [reduction]
  simam: [epsilon]
  ema: [groups]
  temporal: [frames, window, heads, dropout]
blocks:
  conv: [channels, kernel, stride]
  c2f: [channels, repeats, shortcut]
  c3k: [channels, repeats]
  c3k2: [channels, repeats, expansion, unit]
  sppf: [channels, activate, shortcut]
  upsample: []
  backbone: [stride]
records:
  ClassScores: [id, name, boxes, ap, ap50, ap75, ar100, precision, recall, f1, for_recall]
  Detection: [box, score, category_id, name]
  Difference: [box, logit]
  Effect: [name, delta, interval, verdict, interval_with_images, ap50_difference]
  Estimate: [delta, interval, verdict, interval_with_images]
  Exported: [file, precision, imgsz, bytes, latency_ms, checked_shapes, error, tolerance, ap_before, ap_after]
  Failure: [variant, seed, message]
  Prediction: [file, width, height, detections, frame, time, page]
  Report: [format, study, data, out, seeds, validation_images, settings, variants, failures, effects, interactions,
    split, folds, validation_groups, earlier_seeds]
  Scores: [ap, ap50, ap75, ap_small, ap_medium, ap_large, ar1, ar10, ar100, ar_small, ar_medium, ar_large, per_class,
    best_conf, best_f1, max_det, ar_max_det, conf, precision, recall, f1, for_recall]
  Spread: [mean, sd]
  Trained: [out, last, best, epochs, best_epoch, scores, onnx]
  VariantResult: [name, ap, mean_ap, ap_small, ap_medium, ap_large, pairs, delta, interval, verdict, seeds_needed,
    unpaired_half_width, parameters, gflops, latency_ms, runs, interval_with_images, ap50_difference, metrics, per_class,
    deployed_parameters, deployed_gflops, added, removed, changed]
  Checked: [classes, splits, problems, imgsz]
  ClassCount: [name, boxes, small, medium, large, too_small]
  SplitCount: [name, images, boxes, crowds, backgrounds, per_class, samples]
  Problem: [kind, split, count, message, examples, boxes, advice]
  NodeSummary: [name, type, stride, channels, attention, at, tokens, pairs]
  Summary: [parameters, deployed_parameters, gflops, imgsz, nodes]
load: [weights, imgsz, device, nms, max_det, rect, reduce_jpeg, plugin]
head: [class_tower, class_channels, box_channels, dfl_bins, one2one]
members:
  Predictor: [predict, stream, names, module]
  Prediction: [boxes, scores, class_ids, filter, plot, to_supervision]
arguments:
  predict: [images, conf, batch, classes, bgr, tile]
  stream: [source, conf, batch, classes, bgr, tile]
configs:
  models: [default, edge, p2, plain, resnet18, temporal, yolo11, yolo26, yolov8]
  studies: [context, factorial, kinds, placement, resolution, video]
  train: [demo, demo-context, demo-context-near, demo-video]
  data: [coco]
