# The public surface of release 0.4.0. Later releases may add to it, and take nothing away.
names: [Attention, CandidateResult, Category, Checked, Choice, ClassCount, ClassScores, ClassThreshold, ComparedClass,
  ComparedModel, Comparison, Cost, Detection, Difference, Disagreement, Effect, Estimate, Explanation, Exported,
  Failure, FileSummary, NodeSummary, Planned, Prediction, Predictor, Problem, Reliance, Report, RunError, Scores,
  Searched, SharedClasses, SourceCount, SourceScores, SplitCount, Spread, Summary, Trained, TriedSize, UserError,
  VariantResult, ablate, check, compare, export, info, load, register_attention, register_block, register_box_loss,
  search, train, validate]
settings:
  train: [plugin, missing_labels, rename, classes, single_class, epochs, batch, accumulate, progressive,
    progressive_start, clip_share, lr, adam_lr, loaded_lr, hold_stride, hold_statistics, hold_head_statistics, whiten,
    warmup, cooldown, weight_decay, momentum, muon_iterations, adam_betas, clip, bn_momentum, ema_steps, box_gain,
    box_loss, class_gain, l1_gain, dfl_gain, one2one_weight, teacher_gain, tal_alpha, tal_beta, tal_topk, target_power,
    one2one_topk, keep_classes, mosaic, mosaic_off, zoom, shift, hue, saturation, brightness, flip, flipud, rotate90,
    rect, aspect, frame_step, device, amp, compile, channels_last, workers, cache, reduce_jpeg, tile, pixel_range, nms,
    iou, agnostic, max_det, data, config, imgsz, teacher, unlabelled, freeze, model, scale, attention, weights, seed,
    out, minutes, budget, dry_run, resume, val_every, patience, logger, export]
  val: [plugin, rect, reduce_jpeg, tile, pixel_range, nms, iou, agnostic, max_det, imgsz, device, threads, batch,
    missing_labels, rename, classes, single_class, data, weights, predictions, split, conf, save_predictions, out]
  predict: [plugin, rect, reduce_jpeg, tile, pixel_range, nms, iou, agnostic, max_det, imgsz, device, threads, batch,
    weights, source, conf, classes, out, format, draw, attention_maps, detection, point, insecure]
  export: [plugin, missing_labels, rename, classes, single_class, rect, reduce_jpeg, tile, pixel_range, nms, iou,
    agnostic, max_det, weights, out, imgsz, dynamic, precision, data, conf, recall, min_precision, raw, layout, opset,
    budget, threads, uint8, symmetric]
  ablate: [plugin, missing_labels, rename, classes, single_class, epochs, batch, accumulate, progressive,
    progressive_start, clip_share, lr, adam_lr, loaded_lr, hold_stride, hold_statistics, hold_head_statistics, whiten,
    warmup, cooldown, weight_decay, momentum, muon_iterations, adam_betas, clip, bn_momentum, ema_steps, box_gain,
    box_loss, class_gain, l1_gain, dfl_gain, one2one_weight, teacher_gain, tal_alpha, tal_beta, tal_topk, target_power,
    one2one_topk, keep_classes, mosaic, mosaic_off, zoom, shift, hue, saturation, brightness, flip, flipud, rotate90,
    rect, aspect, frame_step, device, amp, compile, channels_last, workers, cache, reduce_jpeg, tile, pixel_range, nms,
    iou, agnostic, max_det, data, config, imgsz, teacher, unlabelled, freeze, executor, slurm, scale, weights,
    runs_per_device, study, out, seeds, model, split, folds]
  search: [plugin, missing_labels, rename, classes, single_class, epochs, batch, accumulate, progressive,
    progressive_start, clip_share, lr, adam_lr, loaded_lr, hold_stride, hold_statistics, hold_head_statistics, whiten,
    warmup, cooldown, weight_decay, momentum, muon_iterations, adam_betas, clip, bn_momentum, ema_steps, box_gain,
    box_loss, class_gain, l1_gain, dfl_gain, one2one_weight, teacher_gain, tal_alpha, tal_beta, tal_topk, target_power,
    one2one_topk, keep_classes, mosaic, mosaic_off, zoom, shift, hue, saturation, brightness, flip, flipud, rotate90,
    rect, aspect, frame_step, device, amp, compile, channels_last, workers, cache, reduce_jpeg, tile, pixel_range, nms,
    iou, agnostic, max_det, data, config, imgsz, teacher, unlabelled, freeze, executor, slurm, scale, weights,
    runs_per_device, budget, model, kinds, nodes, runs, screen_epochs, seed, out]
  compare: [plugin, rect, reduce_jpeg, tile, pixel_range, nms, iou, agnostic, max_det, imgsz, device, threads, batch,
    missing_labels, rename, classes, single_class, data, weights, predictions, split, out]
  info: [plugin, model, scale, attention, weights, imgsz, latency, threads]
  convert: [plugin, missing_labels, rename, classes, single_class, data, format, model, out]
  check: [missing_labels, rename, classes, single_class, data, imgsz, labels_only, out]
attention:
  se: [reduction]
  eca: [kernel]
  cbam: [reduction, kernel]
  context: [reduction]
  psa: [heads, dropout, reduction]
  c2psa: [repeats, heads, dropout, reduction]
  window: [window, heads, dropout]
  area: [areas, heads, dropout]
  linear: [heads, dropout]
  deformable: [points, heads, dropout]
  cross: [heads, dropout]
  coordinate: [reduction]
  simam: [epsilon]
  ema: [groups]
  temporal: [frames, window, heads, dropout]
  a2: [areas, expansion]
  ultralytics_cbam: [kernel, gates]
blocks:
  conv: [channels, kernel, stride, groups, dilation, activate]
  depthwise_conv: [channels, kernel, stride, dilation, activate]
  ghost_conv: [channels, kernel, stride, activate]
  c2: [channels, repeats, shortcut]
  c2f: [channels, repeats, shortcut, expansion]
  c3k: [channels, repeats]
  c3k2: [channels, repeats, expansion, unit, shortcut]
  c3ghost: [channels, repeats]
  r_elan: [channels, repeats, expansion, unit, shortcut, residual]
  csp: [channels, repeats, shortcut, separable]
  focus: [channels]
  downsample: [channels, separable]
  sppf: [channels, activate, shortcut, kernel, pools]
  upsample: [mode]
  dysample: [groups, dynamic_scope]
  sum: [channels]
  fusion: [channels]
  identity: []
  backbone: [stride]
records:
  CandidateResult: [node, kind, latency_ratio, dropped, runs, effect, latency_range]
  Checked: [classes, splits, problems, imgsz, pixel_range]
  Choice: [value, source, reason]
  ClassCount: [name, boxes, small, medium, large, too_small]
  ClassScores: [id, name, boxes, ap, ap50, ap75, ar100, precision, recall, f1, false_alarms, for_recall, conf]
  ClassThreshold: [name, conf, boxes, precision, recall, reached]
  ComparedClass: [name, boxes, known, ap, delta, interval, verdict]
  ComparedModel: [name, ap, ap50, delta, interval, verdict, latency_ms, runtime, leak_share, latency_high_ms, per_class,
    shared]
  Comparison: [models, data, split, images, groups, left_out, page]
  Cost: [name, parameters, gflops, latency_ms]
  Detection: [box, score, category_id, name]
  Difference: [box, logit]
  Disagreement: [name, higher_on, lower_on]
  Effect: [name, delta, interval, verdict, interval_with_images, ap50_difference, change]
  Estimate: [delta, interval, verdict, interval_with_images]
  Exported: [file, precision, imgsz, bytes, latency_ms, checked_shapes, error, tolerance, fp32_latency_ms, ap_before,
    ap_after, images, left_out, leak_share, conf, class_conf, faster_imgsz, per_class, budget_ms, sizes]
  Failure: [variant, seed, message, dataset]
  FileSummary: [file, bytes, precision, layout, opset, imgsz, inputs, outputs, operators, parameters, thresholds,
    options, scores, latency_ms]
  NodeSummary: [name, type, stride, channels, attention, at, tokens, pairs, parameters, gflops, latency_ms,
    attention_layers]
  Planned: [plan, started_from, images, minutes, decoded]
  Prediction: [file, width, height, detections, frame, time, page, dropped]
  Problem: [kind, split, count, message, examples, boxes, advice, source]
  Reliance: [layer, ap_lost, latency_ms]
  Report: [format, study, data, out, seeds, validation_images, settings, variants, failures, effects, interactions,
    split, folds, validation_groups, earlier_seeds, leak_share, earlier_runs, training_images, renamed, notes, datasets,
    disagreements]
  Scores: [ap, ap50, ap75, ap_small, ap_medium, ap_large, ar1, ar10, ar100, ar_small, ar_medium, ar_large, per_class,
    best_conf, best_f1, max_det, ar_max_det, conf, precision, recall, f1, false_alarms, for_recall, images, left_out,
    leak_share, conf_source, per_source, reliance]
  Searched: [format, model, weights, attention, latency_ratio, delta, interval, verdict, runs, winner,
    winner_latency_ratio, interval_with_images, ap, baseline_ap, baseline_latency_ms, budget, seeds, data, epochs,
    screen_epochs, candidates, page, leak_share, failures, winner_latency_range, baseline_latency_high_ms, winner_ap,
    best_screening_ap]
  SharedClasses: [names, ap, delta, interval, verdict]
  SourceCount: [name, images, boxes, backgrounds, per_class, unknown_classes]
  SourceScores: [name, images, boxes, ap, ap50, precision, recall, false_alarms, class_ap]
  SplitCount: [name, images, boxes, crowds, backgrounds, per_class, samples, leak_share, per_source]
  Spread: [mean, sd]
  Summary: [parameters, deployed_parameters, gflops, imgsz, nodes, head, latency_ms]
  Trained: [out, last, best, epochs, best_epoch, scores, onnx, started_from, plan, example, failures]
  TriedSize: [imgsz, latency_ms, fits, ap]
  VariantResult: [name, ap, mean_ap, ap_small, ap_medium, ap_large, pairs, delta, interval, verdict, seeds_needed,
    unpaired_half_width, parameters, gflops, latency_ms, runs, interval_with_images, ap50_difference, metrics,
    per_class, deployed_parameters, deployed_gflops, added, removed, changed, code_known, refitted, leak_share,
    latency_high_ms, change, late_gain, reliance]
load: [weights, plugin, rect, reduce_jpeg, tile, pixel_range, nms, iou, agnostic, max_det, imgsz, device, threads]
head: [type, class_tower, class_channels, box_channels, dfl_bins, one2one]
members:
  Predictor: [predict, stream, names, module]
  Prediction: [boxes, scores, class_ids, filter, plot, to_supervision, to_json]
arguments:
  predict: [images, conf, batch, classes, bgr, tile]
  stream: [source, conf, batch, classes, bgr, tile, insecure]
configs:
  models: [default, edge, p2, plain, pretrained, pretrained-nms-free, resnet18, temporal, yolo11, yolo12, yolo26,
    yolov8, yolox]
  studies: [context, factorial, kinds, placement, resolution, video]
  train: [demo, demo-context, demo-context-near, demo-video]
  data: [coco]
