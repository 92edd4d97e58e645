# The peer that lesionseg is timed against: a slice-wise CT bundle made of MONAI's own parts alone.
#
#   python -m monai.bundle run --config_file stock_ct.yaml --scan SCAN.nii.gz --output_dir DIR [--device cuda]
#
# It has the easier job. Its weights are all zero, so the mask that it writes is empty, and it measures nothing.
scan: null
output_dir: null
device: cpu
items: [{image: "@scan"}]
slice_size: [256, 256]

network_def:
  _target_: UNet
  spatial_dims: 2
  in_channels: 1
  out_channels: 4  # Background, left lung, right lung and infection.
  channels: [16, 32, 64, 128, 256]
  strides: [2, 2, 2, 2]
  num_res_units: 2
  norm: batch

preprocessing:
  _target_: Compose
  transforms:
    - _target_: LoadImaged
      keys: image
      ensure_channel_first: true
    - _target_: Orientationd
      keys: image
      axcodes: LPS
    - _target_: ScaleIntensityRanged
      keys: image
      a_min: -1250
      a_max: 250
      b_min: 0
      b_max: 1
      clip: true
    - _target_: Resized
      keys: image
      spatial_size: "$[*@slice_size, -1]"
      mode: trilinear

inferer:
  _target_: SliceInferer
  roi_size: "@slice_size"
  spatial_dim: 2
  sw_batch_size: 4

postprocessing:
  _target_: Compose
  transforms:
    - _target_: AsDiscreted
      keys: pred
      argmax: true
    - _target_: Invertd
      keys: pred
      transform: "@preprocessing"
      orig_keys: image
      nearest_interp: true
    - _target_: SaveImaged
      keys: pred
      output_dir: "@output_dir"
      output_dtype: uint8
      resample: false

dataset:
  _target_: Dataset
  data: "@items"
  transform: "@preprocessing"

evaluator:
  _target_: SupervisedEvaluator
  device: "@device"
  val_data_loader: {_target_: DataLoader, dataset: "@dataset"}
  network: "$@network_def.to(@device)"
  inferer: "@inferer"
  postprocessing: "@postprocessing"

initialize: ["$[torch.nn.init.zeros_(weights) for weights in @network_def.parameters()]"]
run: ["$@evaluator.run()"]
