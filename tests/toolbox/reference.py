"""Reference implementations on Python floats, independent of the package's code."""

import math


def compute_reference_overlaps(a, b):
    """Return the IoU, GIoU, DIoU and CIoU of two non-degenerate corner boxes, by name."""
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = map(float, a), map(float, b)
    a_width, a_height, b_width, b_height = ax1 - ax0, ay1 - ay0, bx1 - bx0, by1 - by0
    intersection = max(min(ax1, bx1) - max(ax0, bx0), 0) * max(min(ay1, by1) - max(ay0, by0), 0)
    union = a_width * a_height + b_width * b_height - intersection
    iou = intersection / union
    enclosing_width, enclosing_height = max(ax1, bx1) - min(ax0, bx0), max(ay1, by1) - min(ay0, by0)
    center_distance = math.hypot((ax0 + ax1 - bx0 - bx1) / 2, (ay0 + ay1 - by0 - by1) / 2)
    diou = iou - center_distance**2 / (enclosing_width**2 + enclosing_height**2)
    v = 4 / math.pi**2 * (math.atan2(b_width, b_height) - math.atan2(a_width, a_height)) ** 2
    return {
        "iou": iou,
        "giou": iou - 1 + union / (enclosing_width * enclosing_height),
        "diou": diou,
        "ciou": diou - (v * v / (1 - iou + v) if v else 0),
    }


def compute_reference_iou(a, b):
    return compute_reference_overlaps(a, b)["iou"]


def run_reference_nms(candidates, threshold, measure="iou", exponent=1.0, class_agnostic=False):
    """Return the unsuppressed (box, score, label) `candidates` in descending score order."""

    def compute_overlap(a, b):
        overlaps = compute_reference_overlaps(a, b)
        return overlaps["iou"] - (overlaps["iou"] - overlaps[measure]) ** exponent

    selected = []
    for box, score, label in sorted(candidates, key=lambda candidate: -candidate[1]):
        other_boxes = (other for other, _, other_label in selected if class_agnostic or other_label == label)
        if not any(compute_overlap(other, box) > threshold for other in other_boxes):
            selected.append((box, score, label))
    return selected


def convert_to_corners(x, y, width, height):
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def compute_reference_yolov1_loss(raw, objects, side, box_count, class_count, detached_raw=None):
    """Return (coord, obj, noobj, cls) by equation 3 of arXiv:1506.02640.

    `objects` are normalized (x, y, w, h, label). IoUs are computed from `detached_raw`, by default `raw`.
    """
    detached_raw, cell_count = raw if detached_raw is None else detached_raw, side * side
    coord = obj = noobj = cls = 0
    for cell in range(cell_count):
        row, column = divmod(cell, side)
        cell_objects = [
            item for item in objects if (int(item[1] * side), int(item[0] * side)) == (row, column)
        ]
        starts = [
            cell_count * (class_count + box_count) + 4 * (cell * box_count + j) for j in range(box_count)
        ]
        responsible = None
        if cell_objects:
            x, y, w, h, label = cell_objects[0]
            encoded = [detached_raw[start : start + 4] for start in starts]
            boxes = [((column + a) / side, (row + b) / side, c * c, d * d) for a, b, c, d in encoded]
            target_box = convert_to_corners(x, y, w, h)
            ious = [compute_reference_iou(convert_to_corners(*box), target_box) for box in boxes]
            responsible = max(range(box_count), key=lambda j: (ious[j], -math.dist(boxes[j], (x, y, w, h))))
            target = x * side - column, y * side - row, math.sqrt(w), math.sqrt(h)
            coord += 5 * sum((raw[starts[responsible] + k] - target[k]) ** 2 for k in range(4))
            cls += sum((raw[cell * class_count + c] - (c == label)) ** 2 for c in range(class_count))
        for j in range(box_count):
            confidence = raw[cell_count * class_count + cell * box_count + j]
            if j == responsible:
                obj += (confidence - ious[j]) ** 2
            else:
                noobj += 0.5 * confidence**2
    return coord, obj, noobj, cls
