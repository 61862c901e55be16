"""Recipes of the operators on images and boxes."""

from fixtensor.ops.specifications import recipe

RESIZING = recipe(
    "Resize",
    "Find the output's sizes in float32, as ONNX Runtime does.",
    "In the mode `nearest`, find each source position in float32 too, take one within 1e-6 of a "
    "half as a tie, and copy that pixel.",
    "In the modes `linear` and `cubic`, positions and weights are exact rationals. Apply the "
    "weights along all axes, and round once at the end.",
)

SUPPRESSION = recipe(
    "NonMaxSuppression",
    "For each image and class, sort the boxes that score above `score_threshold`, best first. Of "
    "equal scores, the first box is the better.",
    "Keep the best box that is left. Find its exact `intersection / union` with each other one, "
    "and round that to the format as inputs are rounded.",
    "Drop the boxes whose rounded overlap is above `iou_threshold`, and repeat from step 2 until "
    "no box is left or enough are kept.",
)
