"""The swing-up: its task, the highest and lowest poses, and a first swing by energy pumping."""
