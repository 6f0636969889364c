"""The files of annotation tools: CVAT, Label Studio and labelme."""
