"""Public data sets by name: their readers, download addresses and expected files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from platform.common.cache import get_cache_root
from platform.data.listing import DataSource, Listing
from platform.data.sources.builtin import local_readers, torchvision_readers
from platform.data.sources.builtin.torchvision_readers import create_cifar_reader, create_split_reader
from search_spaces.errors import UserError

_OXFORD_URL = "https://www.robots.ox.ac.uk/~vgg/data"


class MissingDataError(UserError):
    """A public data set is not on this machine, or is incomplete, and cannot be downloaded."""


def _check_complete(listing: Listing) -> Listing:
    """Return `listing`, or raise if a split or a file is missing, before any image is decoded."""
    if len(set(listing.is_test)) < 2:
        raise ValueError("it lacks training or test images")
    for image in listing.images:
        if isinstance(image, Path) and not image.is_file():
            raise FileNotFoundError(f"{image} is missing")
    return listing


@dataclass(frozen=True)
class _PublicDataset:
    name: str
    image_size: int
    """The images' typical max(width, height), in pixels."""
    reader: Callable[[Path], Listing]
    origin: str
    files: str
    """The files that the downloads directory must contain."""
    channels: int = 3

    def read_listing(self) -> Listing:
        root = get_cache_root() / "downloads"
        try:
            return _check_complete(self.reader(root))
        except Exception as error:  # servers, archives and annotation files raise different exception types
            reason = str(error).partition("\n")[0].rstrip(".")
            raise MissingDataError(
                f"{self.name} could not be loaded ({reason}). Get it from {self.origin}, and unpack it "
                f"so that {root} holds {self.files}. A symbolic link is accepted."
            ) from None


_MNIST_FILES = (
    "raw/{train-images-idx3-ubyte,train-labels-idx1-ubyte,t10k-images-idx3-ubyte,t10k-labels-idx1-ubyte}"
)
_DATASETS = [
    _PublicDataset(
        "mnist",
        28,
        torchvision_readers.read_mnist,
        "https://github.com/cvdfoundation/mnist",
        f"MNIST/{_MNIST_FILES}",
        channels=1,
    ),
    _PublicDataset(
        "fashion_mnist",
        28,
        torchvision_readers.read_fashion_mnist,
        "https://github.com/zalandoresearch/fashion-mnist",
        f"FashionMNIST/{_MNIST_FILES}",
        channels=1,
    ),
    _PublicDataset(
        "eurosat",
        64,
        torchvision_readers.read_eurosat,
        "https://github.com/phelber/EuroSAT (the RGB version)",
        "eurosat/2750/CLASS/*.jpg",
    ),
    _PublicDataset(
        "cifar10",
        32,
        create_cifar_reader("CIFAR10"),
        "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        "cifar-10-batches-py/{data_batch_*,test_batch,batches.meta}",
    ),
    _PublicDataset(
        "cifar100",
        32,
        create_cifar_reader("CIFAR100"),
        "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        "cifar-100-python/{train,test,meta}",
    ),
    _PublicDataset(
        "svhn",
        32,
        torchvision_readers.read_svhn,
        "http://ufldl.stanford.edu/housenumbers/",
        "svhn/{train_32x32.mat,extra_32x32.mat,test_32x32.mat}",
    ),
    _PublicDataset(
        "stl10",
        96,
        torchvision_readers.read_stl10,
        "http://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz",
        "stl10_binary/{train_X.bin,train_y.bin,unlabeled_X.bin,test_X.bin,test_y.bin,class_names.txt}",
    ),
    _PublicDataset(
        "caltech101",
        300,
        torchvision_readers.read_caltech101,
        "https://data.caltech.edu/records/mzrjq-6wc02",
        "caltech101/101_ObjectCategories/CLASS/*.jpg",
    ),
    _PublicDataset(
        "sun397",
        500,
        torchvision_readers.read_sun397,
        "a mirror of SUN397.tar.gz and Partitions.zip (the original addresses are dead)",
        "SUN397/{ClassName.txt,LETTER/CLASS/*.jpg} and SUN397_partitions/{Training_01.txt,Testing_01.txt}",
    ),
    _PublicDataset(
        "dtd",
        500,
        create_split_reader("DTD", "train", "val"),
        f"{_OXFORD_URL}/dtd/download/dtd-r1.0.1.tar.gz",
        "dtd/dtd/{images/,labels/}",
    ),
    _PublicDataset(
        "aircraft",
        1024,
        torchvision_readers.read_aircraft,
        f"{_OXFORD_URL}/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz",
        "fgvc-aircraft-2013b/data/{images/,variants.txt,images_variant_*.txt}",
    ),
    _PublicDataset(
        "cub",
        500,
        local_readers.read_cub,
        "https://www.vision.caltech.edu/datasets/cub_200_2011/",
        "CUB_200_2011/{images/,images.txt,classes.txt,image_class_labels.txt,train_test_split.txt}",
    ),
    _PublicDataset(
        "flowers",
        667,
        create_split_reader("Flowers102", "train", "val"),
        f"{_OXFORD_URL}/flowers/102/",
        "flowers-102/{jpg/,imagelabels.mat,setid.mat}",
    ),
    _PublicDataset(
        "pets",
        500,
        create_split_reader("OxfordIIITPet", "trainval"),
        f"{_OXFORD_URL}/pets/",
        "oxford-iiit-pet/{images/,annotations/}",
    ),
    _PublicDataset(
        "cars",
        640,
        torchvision_readers.read_cars,
        "a mirror of Stanford Cars (the original site is gone)",
        "stanford_cars/{cars_train/,cars_test/,devkit/,cars_test_annos_withlabels.mat}",
    ),
    _PublicDataset(
        "food101",
        512,
        create_split_reader("Food101", "train"),
        "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz",
        "food-101/{images/,meta/}",
    ),
    _PublicDataset(
        "visda2017",
        384,
        local_readers.read_visda2017,
        "https://github.com/VisionLearningGroup/taskcv-2017-public (classification)",
        "visda2017/{train/CLASS/,validation/CLASS/}",
    ),
    _PublicDataset(
        "semi_inat",
        300,
        local_readers.read_semi_inat,
        "https://github.com/cvl-umass/semi-inat-2021",
        "semi_inat/{l_train/CLASS/,val/CLASS/,u_train/}",
    ),
    _PublicDataset(
        "imagenet",
        500,
        local_readers.read_imagenet,
        "https://image-net.org (ILSVRC2012; torchvision.datasets.ImageNet sorts its archives into classes)",
        "imagenet/{train/CLASS/,val/CLASS/}",
    ),
]
PUBLIC_SOURCES = {
    dataset.name: DataSource(dataset.name, dataset.image_size, dataset.read_listing, dataset.channels)
    for dataset in _DATASETS
}
UNMIRRORED_DATASETS = ("mnist",)
"""For these, `flip` defaults to false."""
