"""Batched augmentation, with independent random operations and magnitudes for each image.

Inside `ImageAugmenter`, images are float32 (B, C, H, W) on Pillow's scale of 0 to 255. Shapes are static and
there is no host-device transfer, so a CUDA graph can replay a view.
"""
