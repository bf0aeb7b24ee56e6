"""Writes fixtures/ with Pillow. Each file shows the same 48 by 32 picture of four colors."""

from pathlib import Path

from PIL import ExifTags, Image, ImageOps

directory = Path(__file__).parent / "fixtures"
directory.mkdir(exist_ok=True)
picture = Image.new("RGB", (48, 32), (200, 200, 100))
picture.paste((200, 0, 0), (0, 0, 24, 16))
picture.paste((0, 200, 0), (24, 0, 48, 16))
picture.paste((0, 0, 200), (0, 16, 24, 32))

picture.convert("L").save(directory / "gray.jpg", optimize=True)
picture.save(directory / "progressive.jpg", progressive=True)
# Black ink scales the channels by 200 / 255.
inks = [
    channel.point(lambda value: 255 - min(255, value * 255 // 200)) for channel in picture.split()
]
cmyk = Image.merge("CMYK", [*inks, Image.new("L", picture.size, 55)])
cmyk.save(directory / "cmyk.jpg", optimize=True)

for orientation in range(1, 9):
    for stored in (picture, *map(picture.transpose, Image.Transpose)):
        exif = stored.getexif()
        exif[ExifTags.Base.Orientation] = orientation
        if ImageOps.exif_transpose(stored).tobytes() == picture.tobytes():
            stored.save(directory / f"orientation_{orientation}.jpg", exif=exif, optimize=True)
