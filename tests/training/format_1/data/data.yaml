train: train/images
val: val/images
names: [disc, box, triangle]
