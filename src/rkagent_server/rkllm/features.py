"""What each interface of the library can do. Code asks this, and never compares versions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Features:
    sampling_per_run: bool = False
    limit_per_run: bool = False  # so a run can end at a given length with no abort
    callback_in_struct: bool = False
    image_tags_at_init: bool = False


FEATURES = {
    "1.2": Features(image_tags_at_init=True),
    "1.3": Features(sampling_per_run=True, limit_per_run=True, callback_in_struct=True),
}
