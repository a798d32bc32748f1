from upstander_detector.text.readable import readable as readable
