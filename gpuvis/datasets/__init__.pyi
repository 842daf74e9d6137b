from .demo import DEMO_CATEGORIES as DEMO_CATEGORIES
from .demo import demo_picture as demo_picture
from .demo import demo_pictures as demo_pictures
from .demo import save_pictures as save_pictures
from .eth80 import ETH80 as ETH80
from .labelled import Sample as Sample
from .labelled import labelled_samples as labelled_samples
