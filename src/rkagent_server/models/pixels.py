"""From an image file to the pixels that an encoder takes. Only this module uses Pillow."""

import io
import warnings

from PIL import Image as Pillow
from PIL import ImageOps, UnidentifiedImageError

from rkagent_server.values import limits
from rkagent_server.values.errors import BadRequest
from rkagent_server.values.images import Image, Pixels, Sight

_FORMATS = ("JPEG", "PNG", "WEBP")
_GREY = (128, 128, 128)  # as Rockchip's demo pads
_PAPER = "white"  # what shows through a transparent image

# The limits here are lower, and damaged EXIF data is no reason to write in the log.
warnings.filterwarnings("ignore", module=r"PIL\.")


def read_pixels(image: Image, sight: Sight) -> Pixels:
    """The image as a person sees it, at the encoder's size. A bad one is a BadRequest."""
    try:
        with Pillow.open(io.BytesIO(image.data), formats=_FORMATS) as picture:
            _check_size(picture, image)
            side = max(sight.width, sight.height)
            picture.draft(None, (side, side))  # a JPEG is then decoded at a fraction of its size
            ImageOps.exif_transpose(picture, in_place=True)
            return Pixels(image.digest, _fitted(_opaque(picture), sight).tobytes())
    except BadRequest:
        raise
    except UnidentifiedImageError:
        raise _refusal(image, "is not a JPEG, PNG or WebP file") from None
    except Pillow.DecompressionBombError:
        raise _refusal(image, "has far too many pixels. Scale it down") from None
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        raise _refusal(image, f"is damaged or cut short ({error})") from None


def _check_size(picture: Pillow.Image, image: Image) -> None:
    """Only the header has been read so far."""
    most = limits.IMAGE_PIXELS if picture.format in ("PNG", "WEBP") else limits.JPEG_PIXELS
    if picture.width * picture.height > most:
        size = f"{picture.width} by {picture.height} pixels"
        raise _refusal(image, f"is {size}, and the most is {most:,} in all. Scale it down")


def _opaque(picture: Pillow.Image) -> Pillow.Image:
    if picture.mode.startswith("I"):  # 16-bit grey, which a plain conversion would clip to white
        picture = picture.point(lambda value: value / 256).convert("L")
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    paper, picture = Pillow.new("RGB", picture.size, _PAPER), picture.convert("RGBA")
    paper.paste(picture, mask=picture)
    return paper


def _fitted(picture: Pillow.Image, sight: Sight) -> Pillow.Image:
    if not sight.pads:
        return picture.resize((sight.width, sight.height), Pillow.Resampling.LANCZOS)
    # Not ImageOps.pad, which rounds the short side of a thin strip down to nothing.
    scale = min(sight.width / picture.width, sight.height / picture.height)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    ground = Pillow.new("RGB", (sight.width, sight.height), _GREY)
    corner = (sight.width - width) // 2, (sight.height - height) // 2
    ground.paste(picture.resize((width, height), Pillow.Resampling.BILINEAR), corner)
    return ground


def _refusal(image: Image, fault: str) -> BadRequest:
    return BadRequest(f"{image.param} {fault}.", param=image.param, code="invalid_image")
