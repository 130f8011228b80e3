"""Images, video, cameras and streams: finding, decoding and encoding them. Nothing here imports torch."""
